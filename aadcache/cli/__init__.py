"""The command line. It parses flags, calls the API and prints; nothing heavy is imported here."""

import gc
import io
import logging
import sys
from collections import Counter
from typing import Any

import click

from aadcache import __version__
from aadcache.cli.commands import COMMANDS
from aadcache.errors import AadcacheError
from aadcache.progress import log


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # A file or pipe gets UTF-8, as with --output, where Windows would choose cp1252.
        # A terminal keeps its encoding, and shows an escape for a character that it lacks.
        if isinstance(sys.stdout, io.TextIOWrapper):
            encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # as they were added, rather than sorted

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _refuse_lost_values(self, ctx, args)
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command is not None:
            _refuse_lost_values(command, click.Context(command, ctx, name), rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (AadcacheError, OSError) as error:
            raise click.ClickException(_printable(str(error))) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. Try fewer --jobs. {error}") from error


def _refuse_lost_values(command: click.Command, context: click.Context, args: list[str]) -> None:
    """Refuse a value that would otherwise be silently ignored.

    click keeps only the last value of a repeated flag. An empty value, as from an unset shell
    variable, would be taken for the default.
    """
    if context.resilient_parsing:  # the shell is completing a word
        return
    values, _, in_order = command.make_parser(context).parse_args(list(args))
    for parameter, count in Counter(in_order).items():
        takes_value = isinstance(parameter, click.Option) and not parameter.is_flag
        if count > 1 and takes_value and not parameter.multiple:
            raise click.BadParameter("it is given twice, and takes one value.", context, parameter)
        if values.get(parameter.name or "") == "":
            raise click.BadParameter("it is empty.", context, parameter)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(_printable(record.getMessage()), err=True)


def _printable(message: str) -> str:
    from aadcache.reporting.render.blocks import printable

    return "\n".join(map(printable, message.split("\n")))


@click.group(
    cls=_Commands,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--data", metavar="DIR", help="The data folder.  [default: AADCACHE_DATA, else ./data]"
)
@click.version_option(__version__, prog_name="aadcache")
@click.pass_context
def cli(context: click.Context, data: str | None) -> None:
    """Measure and reduce a classifier's bias across groups, on cached features."""
    context.obj = data
    notes = _Notes()
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.INFO)

    @context.call_on_close
    def restore_logging() -> None:
        log.removeHandler(notes)
        log.setLevel(level)


def main() -> None:
    # Importing torch and pandas makes about a million objects that live to the end. Searching
    # them for garbage, on the way in and again on the way out, is much of a short command's time.
    gc.set_threshold(1_000_000)
    try:
        cli(prog_name="aadcache")
    finally:
        gc.freeze()
