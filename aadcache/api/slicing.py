"""`slices`: where a model fails, in groups that nobody named."""

from aadcache.analysis.slices.finding import find_slices
from aadcache.api import PathLike, refusing_lists
from aadcache.errors import AadcacheError
from aadcache.reporting.charts.faces import Photos
from aadcache.reporting.slices import SliceReport
from aadcache.store.files import data_folder
from aadcache.store.runs import Run
from aadcache.store.selection import select_runs


@refusing_lists
def slices(run: PathLike, *, faces: bool = False, data: PathLike | None = None) -> SliceReport:
    """Find combinations of labels, and regions of feature space, in which a model fails.

    Half of the held-out subjects are searched, and the other half confirm what was found. This
    reads the run's stored predictions and its cache, which must be unchanged. Each of the run's
    targets is searched.

    Args:
        run: A run's id, a unique prefix of it, or its folder.
        faces: Put each slice's photos on the HTML page.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        The confirmed slices, worst first, to print, `render` or `save`. Its `slices` is a
        DataFrame of them.

    Example:
        >>> found = aadcache.slices(run_id)
        >>> print(found)
        Where run ... fails
        ...
        >>> found.save("slices.html")
    """
    (loaded,) = select_runs(data_folder(data), [run])
    photos = _photos_of(loaded) if faces else None
    searches = [find_slices(loaded, target) for target in loaded.task.targets]
    return SliceReport(searches, photos)


def _photos_of(run: Run) -> Photos:
    try:
        return Photos.of(run)
    except AadcacheError as problem:
        raise AadcacheError(f"--faces cannot be shown. {problem}") from problem
