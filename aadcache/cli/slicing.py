"""The command that finds where a model fails."""

from typing import Any

import click

import aadcache
from aadcache.cli import options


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
