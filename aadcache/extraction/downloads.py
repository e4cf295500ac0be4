"""Fetching weights and the face detector into the data folder's `weights/`."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.progress import log
from aadcache.store.files import file_sha256, replacing

DETECTOR_REPOSITORY = "opencv/face_detection_yunet"
DETECTOR_FILE = "face_detection_yunet_2023mar.onnx"
DETECTOR_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
_SECONDS_TO_ANSWER = 8


def from_link(url: str, path: Path, sha256: str) -> Path:
    """Download a Google Drive link, or any other, and keep it only if its checksum is right."""
    import gdown

    log.info("Downloading %s", url)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        check_reachable(url)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
            fetched = Path(folder) / path.name
            gdown.download(url, str(fetched), quiet=True, use_cookies=False)
            return _verify_and_move(fetched, path, sha256)
    except Exception as error:  # whatever failed, the remedy is to fetch the file by hand
        raise _download_error(url, path, error) from error


def from_hub(repository: str, names: Sequence[str], path: Path, sha256: str | None = None) -> Path:
    """Download the first of these files that a Hugging Face repository has, unless it is here."""
    if path.is_file():
        return path
    from huggingface_hub import constants

    log.info("Downloading %s", repository)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not constants.HF_HUB_OFFLINE:
            check_reachable(f"{constants.ENDPOINT}/{repository}/resolve/main/{names[0]}")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
            fetched = _first_available(repository, names, folder)
            return _verify_and_move(fetched, path, sha256)
    except Exception as error:
        raise _download_error(
            f"https://huggingface.co/{repository} ({names[0]})", path, error
        ) from error


def find_detector(given: str | Path | None, folder: Path) -> Path:
    """The detector that the user names, else the one in `folder`, downloaded if need be."""
    from aadcache.images.detect import detector

    if given is None:
        given = from_hub(
            DETECTOR_REPOSITORY, [DETECTOR_FILE], folder / DETECTOR_FILE, DETECTOR_SHA256
        )
    if not Path(given).is_file():
        raise AadcacheError(f"There is no detector at {given}.")
    detector(Path(given).absolute())  # refuse a wrong file now, and not in a worker
    return Path(given).absolute()


def check_reachable(url: str) -> None:
    """Fail in seconds on a machine with no route out, where the libraries would wait or retry."""
    import requests

    requests.head(url, timeout=_SECONDS_TO_ANSWER)


def _first_available(repository: str, names: Sequence[str], folder: str) -> Path:
    from huggingface_hub import errors, hf_hub_download

    for name in names[:-1]:
        with suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(repository, name, local_dir=folder))
    return Path(hf_hub_download(repository, names[-1], local_dir=folder))


def _verify_and_move(fetched: Path, path: Path, sha256: str | None) -> Path:
    if sha256 and (found := file_sha256(fetched)) != sha256:
        raise ValueError(f"its SHA-256 is {found}, not {sha256}")
    with replacing(path, mode=0o666) as temporary:
        shutil.move(fetched, temporary)
    return path


def _download_error(link: str, path: Path, error: Exception) -> AadcacheError:
    cause = str(error).strip().partition("\n")[0][:200]
    return AadcacheError(
        f"Could not download {link}\n({type(error).__name__}: {cause})\n"
        f"Fetch it on another machine, and put it at {path}."
    )
