"""The commands that make and show caches: `extract`, `download`, `import` and `info`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aadcache import datasets, tables
from aadcache.api import PathLike, as_list, refusing_lists
from aadcache.datasets import dataset, table
from aadcache.datasets.files import ImageFolder
from aadcache.errors import AadcacheError, listing, one_of
from aadcache.progress import log
from aadcache.protocol.framing import ALIGNMENTS
from aadcache.reporting.inventory import CacheInfo
from aadcache.store.cache import cache_names, cache_path, open_cache
from aadcache.store.files import check_writable, data_folder
from aadcache.store.records import DECISIONS, LOGITS, ONNX, PRECISIONS, Precision
from aadcache.store.skips import skipped_by_group
from aadcache.workers import usable_cores

if TYPE_CHECKING:
    from torch import nn

    from aadcache.images.preprocessing import Preprocessing


@refusing_lists
def info(
    cache: str | None = None, *, verify: bool = False, data: PathLike | None = None
) -> CacheInfo:
    """Describe a cache: its origin, labels, group counts and skipped images.

    Args:
        cache: The cache's name. By default the one in `AADCACHE_CACHE`, else the only one.
        verify: First check every byte of the cache against its checksums.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        What the cache holds.

    Example:
        >>> cache = aadcache.info("table", verify=True)
        >>> len(cache.labels), cache.layers
        (600, {'embedding': 16})
    """
    with open_cache(data_folder(data), cache) as opened:
        if verify:
            opened.verify()
        return CacheInfo(
            name=opened.name,
            path=opened.path,
            dataset=opened.dataset,
            digest=opened.digest,
            layers=opened.widths,
            recipe=opened.recipe.to_json(),
            origin=opened.origin.to_json(),
            labels=opened.labels,
            groups=skipped_by_group(opened, None, dataset(opened.dataset).protocol),
            skipped=opened.skipped.rename(
                columns={"reason": "reason_original", "_reason": "reason"}
            ),
        )


@refusing_lists
def list_caches(*, data: PathLike | None = None) -> list[str]:
    """List the caches in the data folder.

    Args:
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        Their names, sorted.

    Example:
        >>> aadcache.list_caches()
        ['table']
    """
    return cache_names(data_folder(data))


@refusing_lists
def extract(
    dataset: str,
    *,
    root: PathLike | None = None,
    labels: tables.Table | None = None,
    name: str | None = None,
    backbone: "PathLike | nn.Module" = "lightcnn29",
    weights: PathLike | None = None,
    classes: str | Sequence[str | int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    size: int | None = None,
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

    Only images that are new or changed are computed, and an interrupted call resumes. Faces that
    were found for any cache in the data folder are not looked for again.

    Args:
        dataset: A known data set, such as "utkface", or "table" for your own images and labels.
        root: The folder of images. By default the data set's folder in `data`; for "table",
            if there is no such folder, the one that holds `labels`.
        labels: The label table, as a file or a DataFrame. By default it is found under `root`.
        name: The cache's name. By default the data set's.
        backbone: "lightcnn29", "timm:MODEL", "clip:NAME", an ONNX file, or any `torch.nn.Module`.
        weights: A file of weights for a named backbone, or "random" for untrained ones. By
            default the published weights, which are downloaded once.
        classes: Keep the network's own classifier, as the layer `logits`, with these names for
            its outputs: a list, or `"benign,malignant"`. A single output is the second's logit.
        mean: For an ONNX file, or a timm model with `classes`: one number, or three for R, G and
            B. The network gets `(pixels / 255 - mean) / std`.
        std: Likewise.
        size: For the same two, the side of the square that whole images are resized to.
        preprocessing: How a module of your own wants its pixels. It can also take the place of
            `mean`, `std` and `size`. Other backbones bring their own.
        layer: The layer or layers to cache. By default all of them.
        align: "none", "landmarks" (from the label table), "detect", or the known framing of the
            crops: "celeba" or "fairface-wide". By default what the data set and backbone need.
        detector: The YuNet file for `align="detect"`. By default it is downloaded once.
        path_column: The labels' column of image paths, if it is not `file`.
        subject_column: The column that says who is shown, if it is not `subject`. `"none"` says
            that the rows are independent, though a column looks like a person's id.
        split_column: The column of train, val and test, if it is not `split`.
        replace: Overwrite a cache of this name even if it holds other features or more rows.
        device: "auto", "cpu", "mps", "cuda", "cuda:N", or several joined by commas.
        precision: On CUDA, "fp32", "tf32", "bf16" or "fp16". By default the backbone's.
        jobs: How many cores to use. By default all, up to OMP_NUM_THREADS.
        scheduler: The address of a Dask scheduler whose workers compute the features.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        What the cache holds, with the images that were skipped.

    Example:
        >>> cache = aadcache.extract("table", root="photos", name="faces", weights="random")
        >>> cache.layers
        {'conv': 8192, 'embedding': 256}
    """
    folder = data_folder(data)
    dataset = one_of("data set", dataset, datasets.DATASETS)
    path = cache_path(folder, name or dataset)
    check_writable(path.parent)
    cores = usable_cores(jobs)
    class_names, given_preprocessing = _class_names(classes), _pixel_flags(mean, std, size)
    if preprocessing and given_preprocessing:
        raise AadcacheError("Give either preprocessing=, or mean=, std= and size=.")
    if root is None:
        root = folder / dataset
        if dataset == "table" and isinstance(labels, PathLike) and not root.exists():
            root = Path(labels).parent
    root = Path(root)

    rename = {"file": path_column, "subject": subject_column, "split": split_column}
    if labels is None and any(rename.values()):
        if dataset != "table":
            raise AadcacheError(
                "The --*-column flags describe a label file. Name it with --labels."
            )
        labels = table.find_labels(ImageFolder(root, table.EXPECTED))
    if labels is not None:
        labels = datasets.undecoded_labels(dataset, labels, rename)
    manifest = table.with_subjects_settled(datasets.manifest(dataset, root, labels), subject_column)

    # These import torch, which takes seconds, so mistakes in the labels are reported first.
    from aadcache.devices import check_for_cluster, resolve_devices
    from aadcache.extraction.backbones import load_backbone
    from aadcache.extraction.downloads import find_detector
    from aadcache.extraction.extract import Extraction
    from aadcache.extraction.recipe import Recipe

    alignment = one_of("alignment", align, ALIGNMENTS) if align else None
    if scheduler:
        check_for_cluster(device, jobs)
    else:
        _choose_precision(precision, resolve_devices(device))  # before any download
    # An existing cache may still grow, so that its runs stay of use.
    is_new = replace or not path.exists()
    if is_new and weights is None and isinstance(backbone, str) and backbone.startswith("timm:"):
        from aadcache.extraction.backbones.timm_models import check_published_weights

        check_published_weights(backbone.removeprefix("timm:"))

    pixels = preprocessing or given_preprocessing or None
    network = load_backbone(backbone, weights, folder / "weights", pixels, class_names)
    alignment = alignment or network.align
    if not alignment:
        of_dataset, for_faces = datasets.dataset(dataset), network.name == "lightcnn29"
        alignment = of_dataset.default_align(root, manifest, face_backbone=for_faces)
    if detector and alignment != "detect":
        raise AadcacheError("--detector is used only with --align detect.")
    devices = [device] if scheduler else network.devices(device)
    chosen_precision = _choose_precision(precision, devices)
    if network.name == ONNX and chosen_precision not in (None, "fp32"):
        raise AadcacheError(
            "An ONNX file runs at the precision that it has. Leave --precision out."
        )
    layers = [one_of("layer", one, network.widths) for one in as_list(layer) or network.widths]
    if network.classes:  # whatever --layer says
        layers += [LOGITS, DECISIONS]
        log.info(f"The model gets {network.preprocessing.describe()}.")
        if not network.widths.keys() - {LOGITS, DECISIONS}:
            log.info("No embedding was found in it, so a new head could read only its logits.")
    recipe = Recipe(
        backbone=network,
        layers=[one for one in network.widths if one in layers],  # in the backbone's order
        align=alignment,
        detector=find_detector(detector, folder / "weights") if alignment == "detect" else None,
        precision=chosen_precision or network.cuda_precision,
        quick_pass=alignment == "detect",  # the detector's shortcut for portraits
    )
    where = scheduler or f"{', '.join(devices)} ({cores} cores)"
    log.info(f"Extracting {len(manifest):,} images from {root} on {where}, at {recipe.precision}")
    Extraction(
        manifest=manifest,
        image_root=root,
        dataset=dataset,
        subject_column=None if tables.means_none(subject_column, manifest) else subject_column,
        recipe=recipe,
        data_folder=folder,
        cache_path=path,
        may_replace=replace,
        devices=devices,
        cores=cores,
        scheduler=scheduler,
    ).run()

    result = info(path.stem, data=folder)
    if groups := result.too_many_skipped:
        log.warning(f"The cache is written, but over 5% were skipped in: {listing(groups)}.")
    return result


@refusing_lists
def download(backbone: str = "lightcnn29", *, data: PathLike | None = None) -> list[Path]:
    """Fetch a backbone's weights and the face detector, for machines without a network.

    Args:
        backbone: "lightcnn29", "timm:MODEL" or "clip:NAME".
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        The paths of the weights and of the detector, in the data folder's `weights/`.

    Example:
        >>> weights, detector = aadcache.download("timm:resnet18.a1_in1k")  # doctest: +SKIP
    """
    from aadcache.extraction.backbones import load_backbone
    from aadcache.extraction.downloads import find_detector

    folder = data_folder(data) / "weights"
    paths, problems = [], []
    # Each file is tried even if the other fails.
    try:
        if weights := load_backbone(backbone, None, folder).weights:
            paths.append(weights)
    except AadcacheError as problem:
        problems.append(str(problem))
    try:
        paths.append(find_detector(None, folder))
    except AadcacheError as problem:
        problems.append(str(problem))
    if problems:
        ready = [f"{path} is ready." for path in paths]
        raise AadcacheError("\n".join(problems + ready))
    return paths


def _class_names(classes: str | Sequence[str | int] | None) -> list[str]:
    if classes is None:
        return []
    given = classes.split(",") if isinstance(classes, str) else list(classes)
    names = [str(name).strip() for name in given]
    if len(names) < 2 or "" in names or len(set(map(tables.label_key, names))) < len(names):
        raise AadcacheError(
            "--classes takes two or more different names, in the order of the classifier's "
            f"outputs, as in benign,malignant; not '{','.join(names)}'."
        )
    return names


def _pixel_flags(mean: Any, std: Any, size: int | None) -> dict[str, Any]:
    """Those that are given, checked, as fields of `Preprocessing`."""
    from aadcache.images.preprocessing import Preprocessing

    flags = {"mean": mean, "std": std, "size": size}
    given = {name: value for name, value in flags.items() if value is not None}
    checked = Preprocessing(**given).to_json()
    if max(*checked["mean"], *checked["std"]) > 1:
        raise AadcacheError("--mean and --std are on a scale from 0 to 1. Divide yours by 255.")
    return {name: checked[name] for name in given}


def _choose_precision(given: str | None, devices: Sequence[str]) -> Precision | None:
    """None leaves the choice to the backbone, which happens only on CUDA."""
    precision = one_of("precision", given, PRECISIONS) if given else None
    if all(device.startswith("cuda") for device in devices):
        return precision
    if precision not in (None, "fp32"):
        raise AadcacheError(
            f"--precision {given} needs CUDA (--device cuda). Elsewhere it is always fp32."
        )
    return "fp32"


@refusing_lists
def import_features(
    features: Any,
    *,
    labels: tables.Table,
    name: str | None = None,
    dataset: str = "table",
    key: str | None = None,
    path_column: str | None = None,
    subject_column: str | None = None,
    split_column: str | None = None,
    replace: bool = False,
    data: PathLike | None = None,
) -> CacheInfo:
    """Make a cache from features that were computed elsewhere.

    Features and labels are joined on `file` or `id`, if both have such a column, index or array.
    Otherwise they must be in one order. A row whose list of features is null is skipped.

    Args:
        features: An array, tensor or DataFrame with a row for each image, or a file of one:
            .npy, .npz, .pt, .pth, .safetensors or .parquet.
        labels: A table with a row for each row of features, as a file or a DataFrame.
        name: The cache's name. By default the data set's.
        dataset: The data set whose protocol the cache gets, and whose label file is understood.
        key: Which of a file's several arrays holds the features. For a table, the start that the
            names of the feature columns share.
        path_column: The column of image paths in the labels or the features, if it is not `file`.
        subject_column: The column that says who is shown, if it is not `subject`. `"none"` says
            that the rows are independent, though a column looks like a person's id.
        split_column: The column of train, val and test, if it is not `split`.
        replace: Overwrite a cache of this name even if it holds other features.
        data: The data folder. By default `AADCACHE_DATA`, else `./data`.

    Returns:
        What the cache holds.

    Example:
        >>> cache = aadcache.import_features(features, labels=labels, name="mine")
        >>> cache.layers
        {'embedding': 16}
    """
    from aadcache.extraction.importing import write_imported
    from aadcache.extraction.importing.features import read_features
    from aadcache.extraction.importing.labels import labels_for

    folder = data_folder(data)
    dataset = one_of("data set", dataset, datasets.DATASETS)
    path = cache_path(folder, name or dataset)
    check_writable(path.parent)
    rename = {"file": path_column, "subject": subject_column, "split": split_column}
    read = read_features(features, key, path_column=path_column, allow_missing=True)
    write_imported(
        read,
        labels_for(read, labels, dataset, rename),
        path=path,
        dataset=dataset,
        subject_column=subject_column,
        source=str(Path(features).absolute()) if isinstance(features, PathLike) else None,
        replace=replace,
    )
    result = info(path.stem, data=folder)
    if groups := result.too_many_skipped:
        log.warning(f"The cache is written, but over 5% were skipped in: {listing(groups)}.")
    return result
