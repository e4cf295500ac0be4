"""The commands: their flags, the call of the API, and what they print."""

from typing import TYPE_CHECKING, Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import comma_list, given
from aadcache.protocol.settings import SHARED, Option, flag
from aadcache.training.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from aadcache import Report


_WITH_A_FLAG = [setting for setting in SHARED.values() if setting.about.has_flag]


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
