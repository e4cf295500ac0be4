"""`extract` and `download`: stage one, and the files that it needs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from aadcache import datasets, tables
from aadcache.api import PathLike, as_list
from aadcache.api.caches import info
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol.framing import ALIGNMENTS
from aadcache.reporting.cache_info import CacheInfo
from aadcache.store.cache import cache_path
from aadcache.store.files import data_folder
from aadcache.workers import usable_cores

if TYPE_CHECKING:
    from torch import nn

    from aadcache.images.preprocessing import Preprocessing


def extract(
    dataset: str,
    *,
    root: PathLike | None = None,
    labels: tables.Table | None = None,
    name: str | None = None,
    backbone: "str | nn.Module" = "lightcnn29",
    weights: PathLike | None = None,
    preprocessing: "Preprocessing | None" = None,
    layer: str | Sequence[str] | None = None,
    align: str | None = None,
    detector: PathLike | None = None,
    path_column: str | None = None,
    subject_column: str | None = None,
    split_column: str | None = None,
    replace: bool = False,
    device: str = "auto",
    precision: str | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    data: PathLike | None = None,
) -> CacheInfo:
    """Run a frozen backbone over a data set's images, and cache features and labels.

    Only images that are new or changed are computed. `backbone` may be any `torch.nn.Module`,
    with a `preprocessing` that says how it wants its pixels.
    """
    folder, dataset = data_folder(data), one_of("data set", dataset, datasets.DATASETS)
    path, reader, cores = (
        cache_path(folder, name or dataset),
        datasets.dataset(dataset),
        usable_cores(jobs),
    )
    if root is None:
        root = folder / dataset
        if dataset == "table" and isinstance(labels, PathLike) and not root.exists():
            root = Path(labels).parent
    rename = {"file": path_column, "subject": subject_column, "split": split_column}
    if labels is None and any(rename.values()):
        raise AadcacheError("The --*-column flags describe a label file. Name it with --labels.")
    if labels is not None:
        labels = datasets.load_labels(dataset, labels, rename)
    manifest = datasets.manifest(dataset, Path(root), labels)

    from aadcache.devices import PRECISIONS, check_for_cluster, resolve_devices
    from aadcache.extraction.backbones import load_backbone
    from aadcache.extraction.downloads import find_detector
    from aadcache.extraction.extract import Extraction
    from aadcache.extraction.recipe import Recipe

    align = one_of("alignment", align or reader.default_align(Path(root), manifest), ALIGNMENTS)
    if detector and align != "detect":
        raise AadcacheError("--detector is used only with --align detect.")
    if scheduler:
        check_for_cluster(device, jobs)
    devices = [device] if scheduler else resolve_devices(device)
    on_cuda = all(one.startswith("cuda") for one in devices)
    if precision and one_of("precision", precision, PRECISIONS) != "fp32" and not on_cuda:
        raise AadcacheError(
            f"--precision {precision} needs CUDA (--device cuda). Elsewhere it is always fp32."
        )
    network = load_backbone(backbone, weights, folder / "weights", preprocessing)
    wanted = [one_of("layer", one, network.widths) for one in as_list(layer)]
    recipe = Recipe(
        backbone=network,
        layers=[one for one in network.widths if one in wanted or not wanted],
        align=align,
        detector=find_detector(detector, folder / "weights") if align == "detect" else None,
        precision=(precision or (network.cuda_precision if on_cuda else "fp32")).lower(),
    )
    where = scheduler or ", ".join(devices) + f" ({cores} cores)"
    log.info(f"Extracting {len(manifest):,} images from {root} on {where}, at {recipe.precision}")
    Extraction(
        manifest=manifest,
        root=Path(root),
        dataset=dataset,
        recipe=recipe,
        path=path,
        replace=replace,
        devices=devices,
        cores=cores,
        scheduler=scheduler,
    ).run()
    result = info(path.stem, data=folder)
    if where_many := result.too_many_skipped:
        log.warning(f"The cache is written, but over 5% were skipped in: {listing(where_many)}.")
    return result


def download(backbone: str = "lightcnn29", *, data: PathLike | None = None) -> list[Path]:
    """Fetch a backbone's weights and the face detector, for machines without a network."""
    from aadcache.extraction.backbones import load_backbone
    from aadcache.extraction.downloads import find_detector

    folder, paths, problems = data_folder(data) / "weights", [], []
    for fetch in (
        lambda: load_backbone(backbone, None, folder).weights,
        lambda: find_detector(None, folder),
    ):
        try:
            paths.append(Path(fetch() or ""))
        except AadcacheError as problem:  # one failure should not cost the other file
            problems.append(str(problem))
    if problems:
        raise AadcacheError("\n".join([*problems, *(f"{path} is ready." for path in paths)]))
    return paths
