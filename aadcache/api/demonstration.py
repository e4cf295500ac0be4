"""`demo`: drawn faces, through the real extract, fit and report."""

from pathlib import Path

from aadcache.api import PathLike
from aadcache.api.extracting import extract
from aadcache.api.fitting import fit
from aadcache.api.results import report
from aadcache.datasets.cartoons import draw_set
from aadcache.progress import log
from aadcache.reporting.report import Report
from aadcache.store.files import data_folder

INTRODUCTION = (
    "These faces are drawn, and the backbone is untrained: the figures show how aadcache works,\n"
    "and say nothing about real faces. The planted bias: in training, 95% of the light faces\n"
    "smile and 95% of the dark ones do not. The test faces are balanced.\n"
)


def page_path(data: PathLike | None) -> Path:
    return data_folder(data) / "aadcache-demo" / "report.html"


def demo(*, data: PathLike | None = None) -> Report:
    """Works offline in `aadcache-demo` under the data folder, and leaves its page there."""
    folder = page_path(data).parent
    log.info(f"Drawing faces in {folder / 'faces'}")
    draw_set(folder / "faces", train=520, test=200, rare=0.05)
    extract(
        "table", root=folder / "faces", name="demo", weights="random", replace=True, data=folder
    )
    ids = []
    # `traditional` runs under both samplings, to show how much of a gain is the sampler's.
    for method, sampling in (
        ("traditional", "natural"),
        (["traditional", "aad", "auto"], "groups"),
    ):
        fitted = fit(
            cache="demo",
            target="smile",
            attr="shade",
            method=method,
            sampling=sampling,
            seeds=5,
            data=folder,
        )
        ids += fitted.runs["id"].tolist()
    result = report(ids, data=folder)
    result.save(page_path(data))
    return result
