"""The commands that make and show caches."""

from typing import Any

import click
from click import option

import aadcache
from aadcache.cli import options
from aadcache.cli.options import given
from aadcache.datasets import DATASETS
from aadcache.errors import AadcacheError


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
