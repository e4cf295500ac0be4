"""The commands: their flags, the call of the API, and what they print."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import aadcache
from aadcache.cli import options
from aadcache.cli.options import comma_list, option
from aadcache.datasets import DATASETS
from aadcache.errors import AadcacheError
from aadcache.progress import log
from aadcache.protocol.settings import SHARED, Option, flag
from aadcache.training.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from aadcache import Report

COMMANDS: list[click.Command] = []
"""In the order of this file, which is that of --help."""
_REQUIREMENTS_NOT_MET = 3
"""An exit status. An error is 1, and a mistake in the flags is 2."""

_runs = click.argument("runs", nargs=-1, metavar="[RUN]...")


def _command(function: Callable[..., None]) -> None:
    """Add a command. It gets --data and the flags that were set, so defaults live in the API."""

    @click.pass_obj
    @functools.wraps(function)
    def call(data: str | None, **flags: Any) -> None:
        given = {name: value for name, value in flags.items() if value not in (None, ())}
        function(**given, data=data)

    COMMANDS.append(click.command(function.__name__.rstrip("_"))(call))


def _setting_flag(setting: Option) -> options.Decorator:
    """The flag of a shared setting, from its declaration."""
    help = setting.about.help
    names = flag(setting.name), setting.name
    if setting.kind is float:
        return click.option(*names, callback=comma_list(click.FLOAT), metavar="LIST", help=help)
    return click.option(*names, type=int if setting.kind is int else str, help=help)


@_command
def demo(data: str | None) -> None:
    """Take drawn faces through extract, fit and report, offline."""
    from aadcache.api.demonstration import INTRODUCTION, page_path

    click.echo(INTRODUCTION)
    click.echo(aadcache.demo(data=data).render(brief=True))
    click.echo(f"The whole report: {page_path(data)}")


@_command
@options.backbone
def download(**flags: Any) -> None:
    """Fetch weights and detector ahead, for offline machines."""
    for path in aadcache.download(**flags):
        click.echo(path)


@_command
@option("--dataset NAME", f"One of {', '.join(DATASETS)}.", required=True)
@options.root
@option("--labels FILE", "The label table.  [default: found under the root]")
@options.columns
@options.name
@options.backbone
@options.weights
@option("--classes A,B", "Keep the network's own classifier, with these names for its outputs.")
@options.pixels
@option("--layer NAME...", "Cache only this layer.  [default: all]")
@option(
    "--align HOW",
    "none, landmarks, detect, or a known framing: celeba or fairface-wide.  "
    "[default: the data set's; none for table]",
)
@options.detector
@options.replace
@options.device
@option("--precision NAME", "On CUDA: fp32, tf32, bf16 or fp16.  [default: the backbone's]")
@options.jobs
@options.scheduler
def extract(**flags: Any) -> None:
    """Run the backbone over images once, and cache the features."""
    cache = aadcache.extract(**flags)
    click.echo(cache.render(brief=True), nl=False)
    raise SystemExit(1 if cache.too_many_skipped else 0)


@_command
@click.argument("features")
@option("--labels FILE", "A table with a row for each row of features.", required=True)
@options.columns
@options.name
@option("--dataset NAME", "Use this data set's protocol.  [default: table]")
@options.key
@options.replace
def import_(**flags: Any) -> None:
    """Make a cache from .npy, .npz, .pt, .safetensors or Parquet."""
    cache = aadcache.import_features(**flags)
    click.echo(cache.render(brief=True), nl=False)
    raise SystemExit(1 if cache.too_many_skipped else 0)


@_command
@click.argument("cache", required=False)
@option("--verify", "Check every byte against its checksum.")
def info(data: str | None, verify: bool, cache: str | None = None) -> None:
    """Show each cache's origin, group counts and skipped files."""
    names = [cache] if cache else aadcache.list_caches(data=data)
    if not names:
        aadcache.info(data=data)  # raises the error that says how to make a cache
    problems = []
    for name in names:
        try:
            click.echo(aadcache.info(name, verify=verify, data=data).render())
        except (AadcacheError, OSError) as problem:  # one bad cache should not hide the others
            problems.append(str(problem))
            continue
        if verify:
            click.echo("Verified: every checksum matches.\n")
    if problems:
        raise AadcacheError("\n".join(problems))


@_command
@option("--attr COL...", "The attribute to train against; repeat for several, or write none.")
@option(
    "--target COL...", "What to predict; repeat for several.  [default: gender, or the data set's]"
)
@option(
    "--method LIST",
    f"{', '.join(METHODS)}, or your own as FILE.py:CLASS.  [default: {DEFAULT_METHOD}]",
    callback=comma_list(click.STRING),
)
@options.together(*(_setting_flag(one) for one in SHARED.values() if one.about.has_flag))
@option("--set NAME=LIST...", "Any setting, or an option of a method; repeat for several.")
@option("--tune N", "Try N settings from each method's search space.", type=int)
@option(
    "--skew LIST", "Thin the training rows until this share of each group is one class; or none."
)
@option("--labelled LIST", "Keep the attribute on this many training and validation rows; or all.")
@option(
    "--describe GROUP=WORDS...",
    'Guess the attribute of unlabelled training rows, as in "male=a man". Once for each group.',
)
@option("--text-model NAME", "The CLIP model that made imported features, for --describe.")
@option(
    "--operating-point LIST",
    "accuracy, worst-cell, fpr=0.01, recall=0.95 or gap=2.  [default: the method's own]",
)
@options.positive
@option("--seeds N", "Train this many times.  [default: 1]", type=int)
@option("--cache CACHE", "[default: AADCACHE_CACHE, else the only one]")
@option("--layer NAME", "[default: embedding]")
@options.recode
@options.keep
@options.cut
@option("--protocol NAME", "paper or all.  [default: paper for MORPH and UTKFace]")
@option("--split-seed N", "[default: 0]", type=int)
@option("--splits N", "Draw this many splits.  [default: 1]", type=int)
@option("--validation FRACTION", "[default: 0; 0.15 when settings compete]", type=float)
@option("--no-standardize", "Train on the raw features.")
@option("--force", "Train stored runs again.")
@options.device
@options.jobs
@options.scheduler
def fit(no_standardize: bool, **flags: Any) -> None:
    """Train on a cache. Comma lists make a sweep."""
    report = aadcache.fit(**flags, standardize=not no_standardize)
    click.echo(report.render_fit(), nl=False)
    _exit_with_status_of(report)


@_command
@_runs
@options.cache
@options.own_methods
@options.jobs
def probe(**flags: Any) -> None:
    """Measure how well the attribute can still be read."""
    click.echo(aadcache.probe(**flags).render_probes(), nl=False)


@_command
@_runs
@options.cache
@options.of_a_report
@option("--faces", "Put misclassified faces on the HTML page.")
def report(**flags: Any) -> None:
    """Report on runs: all of them, or those whose ids start with RUN."""
    _exit_with_status_of(_show(aadcache.report, **flags))


@_command
@click.argument("run", metavar="RUN")
@option(
    "--cache CACHE",
    "Search the rows of this cache that evaluate would score. The flags from --attr to --method "
    "need it.  [default: the run's own held-out rows]",
)
@option("--attr COL...", "As for evaluate, or none. Every column is searched either way.")
@options.keep
@options.cut
@options.recode
@options.map_classes
@options.unrelated
@options.own_method
@options.output
@option("--faces", "Put each slice's photos on the HTML page.")
def slices(**flags: Any) -> None:
    """Find where a run fails, in groups that nobody named."""
    _show(aadcache.slices, details=True, **flags)


@_command
@click.argument("pipeline")
@options.root
@options.name
@options.backbone
@options.weights
@option("--output FILE", "The report.  [default: DATA/reports/<pipeline>.html]")
@options.overwrite
def run(**flags: Any) -> None:
    """Run a TOML pipeline, from images to one report."""
    report = aadcache.run(**flags)
    click.echo(report.render(brief=True), nl=False)
    _exit_with_status_of(report)


@_command
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@option("--cache CACHE", "The cache to test on.  [default: the only one]")
@option("--attr COL...", "The attribute; repeat for intersections.  [default: the runs']")
@options.keep
@options.map_classes
@options.unrelated
@options.own_methods
@options.of_a_report
def evaluate(**flags: Any) -> None:
    """Test runs on another cache, without the rows that they trained on."""
    _exit_with_status_of(_show(aadcache.evaluate, **flags))


@_command
@click.argument("table", required=False, metavar="[PREDICTIONS]")
@option("--cache CACHE", "In place of a table: audit the classifier that this cache has kept.")
@option("--attr COL...", "The attribute; repeat for intersections.")
@option("--truth COL", "[default: truth]")
@option("--prediction COL...", "Repeat to compare models.  [default: prediction]")
@option("--score COL...", "Scores of the positive class; repeat to compare.")
@option("--threshold X", "Scores from here up are positive.  [default: 0.5]", type=float)
@option(
    "--operating-point RULE", "fpr=0.001 or recall=0.95: give each --score a threshold of its own."
)
@option("--map A=B...", "Read the predicted value A as the class B; repeat for each value.")
@option(
    "--subject COL...",
    "Who each row shows, or none. Give it twice if each row is a pair of people.  "
    "[default: subject, if there]",
)
@options.keep
@options.of_a_report
def audit(attr: tuple[str, ...] = (), **flags: Any) -> None:
    """Report on any model's predictions: in a table, or in a cache."""
    _exit_with_status_of(_show(aadcache.audit, attr=attr, **flags))


@_command
@click.argument("run")
@click.argument("inputs", nargs=-1, metavar="[INPUT]...")
@option("--cache CACHE", "Predict this cache's rows, in place of INPUT.")
@option("--output FILE", "Write the CSV here, and not to stdout.")
@options.overwrite
@options.own_method
@options.weights
@option("--align HOW", "As for extract.  [default: frame photos as the training images were]")
@options.detector
@options.key
@options.device
@options.jobs
def predict(**flags: Any) -> None:
    """Apply a run to images, folders, tables of images, features, or a cache."""
    from aadcache.tables.writing import to_csv

    table = aadcache.predict(**flags)
    if "output" not in flags:
        click.echo(to_csv(table), nl=False)

    from aadcache.serving.predict import mostly_far  # here, since it imports torch

    raise SystemExit(1 if mostly_far(table) else 0)


@_command
@click.argument("run")
@option("--output FILE.onnx", required=True)
@options.overwrite
@option("--head-only", "From raw features, without the backbone.")
@options.own_method
@options.weights
def export(**flags: Any) -> None:
    """Write a run as ONNX."""
    click.echo(f"Wrote {aadcache.export(**flags)}", err=True)


@_command
@options.cache
@option("--method NAME", "Only this method's runs.")
@option("--attr COL", "Only those trained against this attribute.")
@option("--target COL", "Only those that predict this column.")
@option("--operating-point RULE", "Only those at this point, or at own.")
@option("--selected", "Only the one run that a report would open with.")
@option("--stale", "Only those whose cache has changed or gone.")
@option("--ids", "Print the ids alone, as for `remove`.")
def runs(ids: bool, **flags: Any) -> None:
    """List the stored runs, oldest first."""
    from aadcache.reporting.inventory import render_runs

    table = aadcache.list_runs(**flags)
    if ids:
        for id_ in table["id"]:
            click.echo(id_)
    else:
        click.echo(render_runs(table), nl=False)


@_command
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
def remove(**flags: Any) -> None:
    """Delete runs."""
    for id_ in aadcache.remove_runs(**flags):
        click.echo(f"Removed {id_}")


def _show(function: Callable[..., Any], overwrite: bool, details: bool, **flags: Any) -> Any:
    """Call the API, and write its result to the files that the flags name, or else print it."""
    from aadcache.reporting.render.formats import Destination, format_for

    destination = Destination.take(flags, [flags.get("table")], overwrite)
    result = function(**flags)
    if not destination.outputs:
        format = format_for(None, destination.format)
        click.echo(result.render(format, brief=format == "text" and not details), nl=False)
    destination.write(result)
    return result


def _exit_with_status_of(report: "Report") -> None:
    """Say on stderr what is not met and why, since the report itself may have gone to a file."""
    if report.failures:
        raise SystemExit(1)
    if report.passed is not False:  # None means that nothing was required
        return
    outcomes = [one.requirements for one in (report, report.evaluation) if one is not None]
    unmet = [row for table in outcomes for row in table.itertuples() if row.status != "met"]
    for row in unmet:
        across = f" across {' × '.join(row.attrs)}" if row.attrs else ""
        text = f"{row.requirement} for {row.model} on {row.target}{across}: {row.status}"
        if not math.isnan(row.low):
            text += f", at {row.value:.4g} [{row.low:.4g}, {row.high:.4g}]"
        if (row.more_subjects or 0) > 0:
            text += f". About {row.more_subjects:,.0f} more test subjects would tell"
        log.warning(f"{text}.")
    for note in dict.fromkeys(row.note for row in unmet if row.note):
        log.warning(note)
    raise SystemExit(_REQUIREMENTS_NOT_MET)
