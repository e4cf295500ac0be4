"""The command that tests stored models on another cache."""

from typing import Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import given, show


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
