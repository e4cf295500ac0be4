"""Measure and reduce a classifier's bias across groups, on cached features.

The names below are imported on first use, so that `import aadcache` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

if TYPE_CHECKING:
    from aadcache.api.auditing import audit as audit
    from aadcache.api.auditing import evaluate as evaluate
    from aadcache.api.auditing import slices as slices
    from aadcache.api.caches import download as download
    from aadcache.api.caches import extract as extract
    from aadcache.api.caches import import_features as import_features
    from aadcache.api.caches import info as info
    from aadcache.api.caches import list_caches as list_caches
    from aadcache.api.demonstration import demo as demo
    from aadcache.api.estimator import AADClassifier as AADClassifier
    from aadcache.api.fitting import fit as fit
    from aadcache.api.listing import list_runs as list_runs
    from aadcache.api.listing import remove_runs as remove_runs
    from aadcache.api.pipelines import run as run
    from aadcache.api.results import probe as probe
    from aadcache.api.results import report as report
    from aadcache.api.serve import export as export
    from aadcache.api.serve import predict as predict
    from aadcache.errors import AadcacheError as AadcacheError
    from aadcache.images.preprocessing import Preprocessing as Preprocessing
    from aadcache.protocol.settings import Search as Search
    from aadcache.reporting.inventory import CacheInfo as CacheInfo
    from aadcache.reporting.report import Report as Report
    from aadcache.training.methods.aad import Aad as Aad

_HOMES = {
    "AADClassifier": "aadcache.api.estimator",
    "Aad": "aadcache.training.methods.aad",
    "AadcacheError": "aadcache.errors",
    "CacheInfo": "aadcache.reporting.inventory",
    "Preprocessing": "aadcache.images.preprocessing",
    "Report": "aadcache.reporting.report",
    "Search": "aadcache.protocol.settings",
    "audit": "aadcache.api.auditing",
    "demo": "aadcache.api.demonstration",
    "download": "aadcache.api.caches",
    "evaluate": "aadcache.api.auditing",
    "export": "aadcache.api.serve",
    "extract": "aadcache.api.caches",
    "fit": "aadcache.api.fitting",
    "import_features": "aadcache.api.caches",
    "info": "aadcache.api.caches",
    "list_caches": "aadcache.api.caches",
    "list_runs": "aadcache.api.listing",
    "predict": "aadcache.api.serve",
    "probe": "aadcache.api.results",
    "remove_runs": "aadcache.api.listing",
    "report": "aadcache.api.results",
    "run": "aadcache.api.pipelines",
    "slices": "aadcache.api.auditing",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aadcache' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
