"""The commands that show stored runs and audited predictions, or remove runs."""

from typing import Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import given, show

_runs = click.argument("runs", nargs=-1, metavar="[RUN]...")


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
