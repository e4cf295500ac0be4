"""What several commands share: their flags, and how they end with a report."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import option

from aadcache.errors import AadcacheError
from aadcache.progress import log

if TYPE_CHECKING:
    from aadcache import Report

Decorator = Callable[[Any], Any]
REQUIREMENTS_NOT_MET = 3
"""An exit status. An error is 1, and a mistake in the flags is 2."""


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds all of these flags, in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user set. The defaults of the rest live in the API alone."""
    return {name: value for name, value in options.items() if value is not None and value != ()}


def comma_list(
    kind: click.ParamType,
) -> Callable[[click.Context, click.Parameter, str | None], Any]:
    """A click callback that reads `a,b,c` as a list of this kind."""

    def convert(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        return [kind.convert(item.strip(), parameter, context) for item in text.split(",")]

    return convert


@dataclass(frozen=True)
class Destination:
    """Where a report goes, and in which format."""

    format: str | None
    output: str | None
    overwrite: bool
    assets: str | None
    details: bool


def take_destination(flags: dict[str, Any]) -> Destination:
    """Take the destination out of a command's flags, and refuse a bad one before any work."""
    from aadcache.reporting.assets import check_folder
    from aadcache.reporting.render.formats import check_destinations

    to = Destination(*(flags.pop(field.name, None) for field in fields(Destination)))
    if to.overwrite and not (to.output or to.assets):
        raise AadcacheError("--overwrite needs a file to write, such as --output.")
    check_destinations(
        [to.output],
        to.format,
        inputs=[flags.get("table")],
        by=flags.get("by"),
        faces=flags.get("faces", False),
        overwrite=to.overwrite,
    )
    if to.assets:
        check_folder(Path(to.assets))
    return to


def show(report: "Report", to: Destination) -> None:
    """Write or print the report, and its --assets. Then exit with 3 if --require is not met."""
    from aadcache.reporting.render.formats import format_for

    if to.output:
        report.save(to.output, to.format, overwrite=to.overwrite)
        click.echo(f"Wrote {to.output}", err=True)
    else:
        format = format_for(None, to.format)
        click.echo(report.render(format, brief=format == "text" and not to.details), nl=False)
    if to.assets:
        files = report.save_assets(to.assets, overwrite=to.overwrite)
        click.echo(f"Wrote {len(files)} files to {to.assets}", err=True)
    exit_unless_passed(report)


def exit_unless_passed(report: "Report") -> None:
    """Say on stderr what is not met and why, since the report itself may have gone to a file."""
    if report.passed is not False:
        return
    outcomes = [one.requirements for one in (report, report.evaluation) if one is not None]
    unmet = [row for table in outcomes for row in table.itertuples() if row.status != "met"]
    for row in unmet:
        log.warning(_describe_unmet(row))
    for note in dict.fromkeys(row.note for row in unmet if row.note):
        log.warning(note)
    raise SystemExit(REQUIREMENTS_NOT_MET)


def _describe_unmet(row: Any) -> str:
    across = f" across {' × '.join(row.attrs)}" if row.attrs else ""
    text = f"{row.requirement} for {row.model} on {row.target}{across}: {row.status}"
    if not math.isnan(row.low):
        text += f", at {row.value:.4g} [{row.low:.4g}, {row.high:.4g}]"
    if (row.more_subjects or 0) > 0:
        text += f". About {row.more_subjects:,.0f} more test subjects would tell"
    return text + "."


cache = option("--cache", metavar="CACHE", help="Only this cache's runs.")
name = option("--name", metavar="CACHE", help="The cache's name.  [default: the data set's]")
root = option("--root", metavar="DIR", help="Where the images are.  [default: DATA/<dataset>]")
replace = option(
    "--replace", is_flag=True, help="Overwrite a cache of other features, or drop rows."
)
backbone = option("--backbone", metavar="NAME", help="lightcnn29 (the default) or timm:MODEL.")
weights = option(
    "--weights", metavar="FILE|random", help="The backbone's weights.  [default: from DATA/weights]"
)
detector = option(
    "--detector", metavar="FILE", help="YuNet, as ONNX.  [default: from DATA/weights]"
)
own_method = option(
    "--method", metavar="FILE.py:CLASS", help="Your own method, if the run was trained with one."
)
own_methods = option(
    "--method",
    callback=comma_list(click.STRING),
    metavar="LIST",
    help="Your own methods, as FILE.py:CLASS, for the runs that were trained with them.",
)
key = option("--key", metavar="NAME", help="Which array, if the file holds several.")
recode = option(
    "--recode",
    multiple=True,
    metavar="COL:OLD=NEW",
    help="Rename or merge a column's values. An empty OLD or NEW is the empty cell.",
)
keep = option(
    "--keep", multiple=True, metavar="COL=A,B", help="Keep these values, or a range such as age=5.."
)
cut = option(
    "--cut",
    multiple=True,
    metavar="COL=26",
    help="Cut numbers into bands; 26 starts the upper one.",
)
by = option("--by", metavar="COL", help="Show the gap within each band of this column.")
jobs = option(
    "--jobs", type=int, metavar="N", help="Cores to use.  [default: all that are allowed]"
)
device = option(
    "--device", metavar="NAME", help="auto (the default), cpu, cuda, cuda:N, a comma list, or mps."
)
scheduler = option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, which shares DATA."
)
columns = together(
    option("--path-column", metavar="COL", help="The label file's name for `file`."),
    option("--subject-column", metavar="COL", help="Its name for `subject`, or none."),
    option("--split-column", metavar="COL", help="Its name for `split`."),
)
overwrite = option(
    "--overwrite", is_flag=True, help="Replace a file that you edited, or that is not aadcache's."
)
output = together(
    option(
        "--format",
        metavar="NAME",
        help="text, json, csv, markdown, latex or html.  [default: by --output]",
    ),
    option("--output", metavar="FILE", help="Write here, and not to stdout."),
    overwrite,
)
assets = option(
    "--assets",
    metavar="DIR",
    help="Also write each table as LaTeX and CSV, and each chart as PDF and PNG.",
)
require = option(
    "--require",
    multiple=True,
    metavar='"FIGURE>=N"',
    help='Exit with 3 unless the whole interval meets this, as in "worst_cell>=80". Repeatable.',
)
positive = option(
    "--positive",
    metavar="CLASS",
    help="The class that scores, recall and the false-positive rate are about.",
)
against = option(
    "--against", metavar="MODEL", help="The method, run or column that verdicts compare with."
)
details = option(
    "--details", is_flag=True, help="Print every table. Files and other formats always have them."
)
