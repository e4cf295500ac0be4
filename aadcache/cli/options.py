"""The flags that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Any], Any]


def option(usage: str, help: str | None = None, **more: Any) -> Decorator:
    """A flag, written as in a usage line: `--force`, `--by COL`, or `--attr COL...` to repeat."""
    name, _, value = usage.partition(" ")
    if not value:
        return click.option(name, is_flag=True, help=help)
    metavar = value.removesuffix("...")
    return click.option(name, metavar=metavar, multiple=metavar != value, help=help, **more)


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


cache = option("--cache CACHE", "Only this cache's runs.")
name = option("--name CACHE", "The cache's name.  [default: the data set's]")
root = option("--root DIR", "Where the images are.  [default: DATA/<dataset>]")
replace = option("--replace", "Overwrite a cache of other features, or drop rows.")
backbone = option(
    "--backbone NAME", "lightcnn29 (the default), timm:MODEL, clip:NAME or FILE.onnx."
)
weights = option("--weights FILE|random", "The backbone's weights.  [default: from DATA/weights]")
pixels = together(
    option(
        "--mean LIST",
        "Your model gets (pixels / 255 - mean) / std. One number, or three for R, G and B.",
        callback=comma_list(click.FLOAT),
    ),
    option("--std LIST", "See --mean.", callback=comma_list(click.FLOAT)),
    option("--size N", "Resize whole images to this square, for your model.", type=int),
)
detector = option("--detector FILE", "YuNet, as ONNX.  [default: from DATA/weights]")
own_method = option("--method FILE.py:CLASS", "Your own method, if the run was trained with one.")
own_methods = option(
    "--method LIST",
    "Your own methods, as FILE.py:CLASS, for the runs that were trained with them.",
    callback=comma_list(click.STRING),
)
key = option("--key NAME", "Which array, if the file holds several.")
recode = option(
    "--recode COL:OLD=NEW...",
    "Rename or merge a column's values. An empty OLD or NEW is the empty cell.",
)
keep = option("--keep COL=A,B...", "Keep these values, or a range such as age=5..")
cut = option("--cut COL=26...", "Cut numbers into bands; 26 starts the upper one.")
map_classes = option(
    "--map A=B...", "Read the runs' class A as the cache's class B; repeat for each class."
)
unrelated = option(
    "--unrelated", "Files and subjects that have a training row's name are other images and people."
)
_by = option("--by COL", "Show the gap within each band of this column.")
jobs = option("--jobs N", "Cores to use.  [default: all, up to OMP_NUM_THREADS]", type=int)
device = option("--device NAME", "auto (the default), cpu, cuda, cuda:N, a comma list, or mps.")
scheduler = option("--scheduler ADDRESS", "Run on this Dask cluster, which shares DATA.")
columns = together(
    option("--path-column COL", "The label file's name for `file`."),
    option("--subject-column COL", "Its name for `subject`, or none."),
    option("--split-column COL", "Its name for `split`."),
)
overwrite = option("--overwrite", "Replace a file that you edited, or that is not aadcache's.")
output = together(
    option("--format NAME", "text, json, csv, markdown, latex or html.  [default: by --output]"),
    option("--output FILE", "Write here, and not to stdout."),
    overwrite,
)
_assets = option(
    "--assets DIR", "Also write each table as LaTeX and CSV, and each chart as PDF and PNG."
)
_require = option(
    '--require "FIGURE>=N"...',
    'Exit with 3 unless the whole interval meets this, as in "worst_cell>=80". Repeatable.',
)
positive = option(
    "--positive CLASS", "The class that scores, recall and the false-positive rate are about."
)
_against = option("--against MODEL", "The method, run or column that verdicts compare with.")
_details = option("--details", "Print every table. Files and other formats always have them.")
of_a_report = together(_by, cut, recode, _require, positive, _against, output, _assets, _details)
