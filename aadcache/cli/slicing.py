"""The command that finds where a model fails."""

import click

import aadcache
from aadcache.cli import options


@click.command()
@click.argument("run", metavar="RUN")
@options.output
@click.option("--faces", is_flag=True, help="Put each slice's photos on the HTML page.")
@click.pass_obj
def slices(data: str | None, run: str, format: str | None, output: str | None, faces: bool) -> None:
    """Find where a run fails, in groups that nobody named."""
    found = aadcache.slices(run, faces=faces, data=data)
    if output:
        found.save(output, format)
        click.echo(f"Wrote {output}", err=True)
    else:
        click.echo(found.render(format or "text"), nl=False)
