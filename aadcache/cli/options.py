"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click
from click import option

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    """One decorator that adds all of these flags, in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def comma_list(kind: click.ParamType) -> Callable[..., Any]:
    """A click callback that reads `a,b,c` as a list of this kind."""

    def convert(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        if text is None:
            return None
        return [kind.convert(item.strip(), parameter, context) for item in text.split(",")]

    return convert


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
_by = option("--by", metavar="COL", help="Show the gap within each band of this column.")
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
_assets = option(
    "--assets",
    metavar="DIR",
    help="Also write each table as LaTeX and CSV, and each chart as PDF and PNG.",
)
_require = option(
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
_against = option(
    "--against", metavar="MODEL", help="The method, run or column that verdicts compare with."
)
_details = option(
    "--details", is_flag=True, help="Print every table. Files and other formats always have them."
)
of_a_report = together(_by, cut, recode, _require, positive, _against, output, _assets, _details)
