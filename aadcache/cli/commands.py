"""The commands: their flags, the call of the API, and what they print."""

from typing import TYPE_CHECKING, Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import comma_list, given, show
from aadcache.datasets import DATASETS
from aadcache.errors import AadcacheError
from aadcache.protocol.settings import SHARED, Option, flag
from aadcache.training.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from aadcache import Report


_WITH_A_FLAG = [setting for setting in SHARED.values() if setting.about.has_flag]

_runs = click.argument("runs", nargs=-1, metavar="[RUN]...")


def _setting_flag(setting: Option) -> options.Decorator:
    """The flag of a shared setting, from its declaration."""
    help = setting.about.help
    names = flag(setting.name), setting.name
    if setting.kind is float:
        return option(*names, callback=comma_list(click.FLOAT), metavar="LIST", help=help)
    return option(*names, type=int if setting.kind is int else str, help=help)


def _finish(report: "Report", text: str) -> None:
    click.echo(text, nl=False)
    if report.failures:
        raise SystemExit(1)
    options.exit_unless_passed(report)


@click.command()
@click.pass_obj
def demo(data: str | None) -> None:
    """Take drawn faces through extract, fit and report, offline."""
    from aadcache.api.demonstration import INTRODUCTION, page_path

    click.echo(INTRODUCTION)
    click.echo(aadcache.demo(data=data).render(brief=True))
    click.echo(f"The whole report: {page_path(data)}")


@click.command()
@option(
    "--attr",
    multiple=True,
    metavar="COL",
    help="The attribute to train against; repeat for several, or write none.",
)
@option(
    "--target",
    multiple=True,
    metavar="COL",
    help="What to predict; repeat for several.  [default: gender, or the data set's]",
)
@option(
    "--method",
    callback=comma_list(click.STRING),
    metavar="LIST",
    help=f"{', '.join(METHODS)}, or your own as FILE.py:CLASS.  [default: {DEFAULT_METHOD}]",
)
@options.together(*map(_setting_flag, _WITH_A_FLAG))
@option(
    "--set",
    multiple=True,
    metavar="NAME=LIST",
    help="An option that a method declares; repeat for several.",
)
@option("--tune", type=int, metavar="N", help="Try N settings from each method's search space.")
@option(
    "--skew",
    metavar="LIST",
    help="Thin the training rows until this share of each group is one class; or none.",
)
@option(
    "--labelled",
    metavar="LIST",
    help="Keep the attribute on this many training and validation rows; or all.",
)
@option(
    "--operating-point",
    metavar="LIST",
    help="accuracy, worst-cell, fpr=0.01, recall=0.95 or gap=2.  [default: the method's own]",
)
@options.positive
@option("--seeds", type=int, metavar="N", help="Train this many times.  [default: 1]")
@option("--cache", metavar="CACHE", help="[default: AADCACHE_CACHE, else the only one]")
@option("--layer", metavar="NAME", help="[default: embedding]")
@options.recode
@options.keep
@options.cut
@option("--protocol", metavar="NAME", help="paper or all.  [default: paper for MORPH and UTKFace]")
@option("--split-seed", type=int, metavar="N", help="[default: 0]")
@option("--splits", type=int, metavar="N", help="Draw this many splits.  [default: 1]")
@option(
    "--validation", type=float, metavar="FRACTION", help="[default: 0; 0.15 when settings compete]"
)
@option("--no-standardize", is_flag=True, help="Train on the raw features.")
@option("--force", is_flag=True, help="Train stored runs again.")
@options.device
@options.jobs
@options.scheduler
@click.pass_obj
def fit(data: str | None, no_standardize: bool, **flags: Any) -> None:
    """Train on a cache. Comma lists make a sweep."""
    report = aadcache.fit(**given(flags), standardize=not no_standardize, data=data)
    _finish(report, report.render_fit())


@click.command()
@click.argument("pipeline")
@options.root
@options.name
@options.backbone
@options.weights
@option("--output", metavar="FILE", help="The report.  [default: DATA/reports/<pipeline>.html]")
@options.overwrite
@click.pass_obj
def run(data: str | None, **flags: Any) -> None:
    """Run a TOML pipeline, from images to one report."""
    report = aadcache.run(**given(flags), data=data)
    _finish(report, report.render(brief=True))


@click.command()
@click.argument("run")
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@option("--output", metavar="FILE", help="Write the CSV here, and not to stdout.")
@options.overwrite
@options.own_method
@options.weights
@option(
    "--align",
    metavar="HOW",
    help="As for extract.  [default: frame photos as the training images were]",
)
@options.detector
@options.key
@options.device
@options.jobs
@click.pass_obj
def predict(data: str | None, **flags: Any) -> None:
    """Apply a run to images, folders, tables of images, or features."""
    from aadcache.tables.writing import to_csv

    table = aadcache.predict(**given(flags), data=data)
    if not flags["output"]:
        click.echo(to_csv(table), nl=False)

    from aadcache.serving.predict import mostly_far  # here, since it imports torch

    raise SystemExit(1 if mostly_far(table) else 0)


@click.command()
@click.argument("run")
@option("--output", required=True, metavar="FILE.onnx")
@options.overwrite
@option("--head-only", is_flag=True, help="From raw features, without the backbone.")
@options.own_method
@options.weights
@click.pass_obj
def export(data: str | None, **flags: Any) -> None:
    """Write a run as ONNX."""
    click.echo(f"Wrote {aadcache.export(**given(flags), data=data)}", err=True)


@click.command()
@options.backbone
@click.pass_obj
def download(data: str | None, **flags: Any) -> None:
    """Fetch weights and detector ahead, for offline machines."""
    for path in aadcache.download(**given(flags), data=data):
        click.echo(path)


@click.command()
@option("--dataset", required=True, metavar="NAME", help=f"One of {', '.join(DATASETS)}.")
@options.root
@option("--labels", metavar="FILE", help="The label table.  [default: found under the root]")
@options.columns
@options.name
@options.backbone
@options.weights
@option("--layer", multiple=True, metavar="NAME", help="Cache only this layer.  [default: all]")
@option(
    "--align",
    metavar="HOW",
    help="none, landmarks, detect, or a known framing: celeba or fairface-wide.  "
    "[default: the data set's; none for table]",
)
@options.detector
@options.replace
@options.device
@option(
    "--precision",
    metavar="NAME",
    help="On CUDA: fp32, tf32, bf16 or fp16.  [default: the backbone's]",
)
@options.jobs
@options.scheduler
@click.pass_obj
def extract(data: str | None, **flags: Any) -> None:
    """Run the backbone over images once, and cache the features."""
    cache = aadcache.extract(**given(flags), data=data)
    click.echo(cache.render(brief=True), nl=False)
    raise SystemExit(1 if cache.too_many_skipped else 0)


@click.command("import")
@click.argument("features")
@option(
    "--labels", required=True, metavar="FILE", help="A table with a row for each row of features."
)
@options.columns
@options.name
@option("--dataset", metavar="NAME", help="Use this data set's protocol.  [default: table]")
@options.key
@options.replace
@click.pass_obj
def import_(data: str | None, **flags: Any) -> None:
    """Make a cache from .npy, .npz, .pt, .safetensors or Parquet."""
    click.echo(aadcache.import_features(**given(flags), data=data).render(brief=True), nl=False)


@click.command()
@click.argument("cache", required=False)
@option("--verify", is_flag=True, help="Check every byte against its checksum.")
@click.pass_obj
def info(data: str | None, cache: str | None, verify: bool) -> None:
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


@click.command()
@_runs
@options.cache
@options.own_methods
@options.jobs
@click.pass_obj
def probe(data: str | None, **flags: Any) -> None:
    """Measure how well the attribute can still be read."""
    click.echo(aadcache.probe(**given(flags), data=data).render_probes(), nl=False)


@click.command()
@_runs
@options.cache
@options.require
@options.positive
@options.against
@options.output
@options.assets
@options.details
@options.by
@options.cut
@options.recode
@option("--faces", is_flag=True, help="Put misclassified faces on the HTML page.")
@click.pass_obj
def report(data: str | None, **flags: Any) -> None:
    """Report on runs: all of them, or those whose ids start with RUN."""
    destination = options.take_destination(flags)
    show(aadcache.report(**given(flags), data=data), destination)


@click.command()
@click.argument("table", metavar="PREDICTIONS")
@option("--attr", multiple=True, metavar="COL", help="The attribute; repeat for intersections.")
@option("--truth", metavar="COL", help="[default: truth]")
@option(
    "--prediction",
    multiple=True,
    metavar="COL",
    help="Repeat to compare models.  [default: prediction]",
)
@option(
    "--score", multiple=True, metavar="COL", help="Scores of the positive class; repeat to compare."
)
@options.positive
@option(
    "--threshold", type=float, metavar="X", help="Scores from here up are positive.  [default: 0.5]"
)
@option(
    "--operating-point",
    metavar="RULE",
    help="fpr=0.001 or recall=0.95: give each --score a threshold of its own.",
)
@options.against
@option(
    "--map",
    multiple=True,
    metavar="A=B",
    help="Read the predicted value A as the class B; repeat for each value.",
)
@option(
    "--subject",
    multiple=True,
    metavar="COL",
    help="Who each row shows, or none. Give it twice if each row is a pair of people.  "
    "[default: subject, if there]",
)
@options.recode
@options.keep
@options.cut
@options.by
@options.require
@options.output
@options.assets
@options.details
def audit(attr: tuple[str, ...], **flags: Any) -> None:
    """Report on any model's predictions in a table."""
    destination = options.take_destination(flags)
    show(aadcache.audit(attr=attr, **given(flags)), destination)


@click.command()
@click.argument("run", metavar="RUN")
@options.output
@click.option("--faces", is_flag=True, help="Put each slice's photos on the HTML page.")
@click.pass_obj
def slices(data: str | None, **flags: Any) -> None:
    """Find where a run fails, in groups that nobody named."""
    to = options.take_destination(flags)
    found = aadcache.slices(**flags, data=data)
    if to.output:
        found.save(to.output, to.format, overwrite=to.overwrite)
        click.echo(f"Wrote {to.output}", err=True)
    else:
        click.echo(found.render(to.format or "text"), nl=False)


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@option("--cache", metavar="CACHE", help="The cache to test on.  [default: the only one]")
@option(
    "--attr",
    multiple=True,
    metavar="COL",
    help="The attribute; repeat for intersections.  [default: the runs']",
)
@options.recode
@options.keep
@options.cut
@option(
    "--map",
    multiple=True,
    metavar="A=B",
    help="Read the runs' class A as the cache's class B; repeat for each class.",
)
@options.by
@option(
    "--unrelated",
    is_flag=True,
    help="Files and subjects that have a training row's name are other images and people.",
)
@options.own_methods
@options.require
@options.positive
@options.against
@options.output
@options.assets
@options.details
@click.pass_obj
def evaluate(data: str | None, **flags: Any) -> None:
    """Test runs on another cache, without the rows that they trained on."""
    destination = options.take_destination(flags)
    show(aadcache.evaluate(**given(flags), data=data), destination)


@click.command()
@options.cache
@option("--method", metavar="NAME", help="Only this method's runs.")
@option("--attr", metavar="COL", help="Only those trained against this attribute.")
@option("--target", metavar="COL", help="Only those that predict this column.")
@option("--operating-point", metavar="RULE", help="Only those at this point, or at own.")
@option("--selected", is_flag=True, help="Only the one run that a report would open with.")
@option("--stale", is_flag=True, help="Only those whose cache has changed or gone.")
@option("--ids", is_flag=True, help="Print the ids alone, as for `remove`.")
@click.pass_obj
def runs(data: str | None, ids: bool, **flags: Any) -> None:
    """List the stored runs, oldest first."""
    from aadcache.reporting.inventory import render_runs

    table = aadcache.list_runs(**given(flags), data=data)
    if ids:
        for id_ in table["id"]:
            click.echo(id_)
    else:
        click.echo(render_runs(table), nl=False)


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...")
@click.pass_obj
def remove(data: str | None, runs: tuple[str, ...]) -> None:
    """Delete runs."""
    for id_ in aadcache.remove_runs(runs, data=data):
        click.echo(f"Removed {id_}")
