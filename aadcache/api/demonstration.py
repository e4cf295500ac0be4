"""`demo`: drawn faces, through the real extract, fit and report."""

from pathlib import Path

from aadcache.api import PathLike, refusing_lists
from aadcache.api.caches import extract
from aadcache.api.fitting import fit
from aadcache.api.results import report
from aadcache.datasets.cartoons import draw_set
from aadcache.progress import log
from aadcache.protocol.settings import Sampling
from aadcache.reporting.report import Report
from aadcache.store.files import check_writable, data_folder
from aadcache.training.methods import BASELINE_METHOD, DEFAULT_METHOD, RECOMMENDED_METHOD

INTRODUCTION = (
    "These faces are drawn, and the backbone is untrained: the figures show how aadcache works,\n"
    "and say nothing about real faces. The planted bias: in training, 98% of the light faces\n"
    "smile and 98% of the dark ones do not. The test faces are balanced.\n"
)


def page_path(data: PathLike | None) -> Path:
    return data_folder(data) / "aadcache-demo" / "report.html"


@refusing_lists
def demo(*, data: PathLike | None = None) -> Report:
    """Draw faces with a planted bias, then extract, fit and report on them. It works offline.

    Everything is written to `aadcache-demo` in the data folder, including `report.html`.

    Args:
        data: The data folder. By default the one in AADCACHE_DATA, else `./data`.

    Returns:
        The report on the demonstration's runs.

    Example:
        >>> aadcache.demo().verdicts  # doctest: +SKIP
    """
    folder = page_path(data).parent
    check_writable(folder)
    log.info(f"Drawing faces in {folder / 'faces'}")
    draw_set(folder / "faces", train=520, test=200, rare=0.02)
    extract(
        "table", root=folder / "faces", name="demo", weights="random", replace=True, data=folder
    )
    ids = []
    # The baseline runs under both samplings, to show how much of a gain is the sampler's.
    methods_by_sampling: dict[Sampling, list[str]] = {
        "natural": [BASELINE_METHOD],
        "groups": [BASELINE_METHOD, DEFAULT_METHOD, RECOMMENDED_METHOD],
    }
    for sampling, methods in methods_by_sampling.items():
        fitted = fit(
            cache="demo",
            target="smile",
            attr="shade",
            method=methods,
            sampling=sampling,
            epochs=40,  # enough to converge here, and it saves the time of the pilot runs
            seeds=5,
            data=folder,
        )
        ids += fitted.runs["id"].tolist()
    result = report(ids, data=folder)
    result.save(page_path(data), overwrite=True)  # the folder is the demo's own
    return result
