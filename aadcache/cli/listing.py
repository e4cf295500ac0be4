"""The commands that list and remove runs."""

from typing import Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import given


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
