"""Fetching weights and the face detector into the data folder's `weights/`."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aadcache.errors import AadcacheError
from aadcache.progress import log
from aadcache.store.files import file_sha256, replacing

DETECTOR_REPOSITORY = "opencv/face_detection_yunet"
DETECTOR_FILE = "face_detection_yunet_2023mar.onnx"
DETECTOR_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
SECONDS_TO_ANSWER = 10


def from_link(url: str, path: Path, sha256: str) -> Path:
    """Download a Google Drive link, or any other, and keep it only if its checksum is right."""
    import gdown

    log.info("Downloading %s", url)
    # gdown's HTTP library reads the first of these variables by itself, but not the second.
    certificates = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
            fetched = Path(folder) / path.name
            gdown.download(
                url,
                str(fetched),
                quiet=True,
                use_cookies=False,
                timeout=SECONDS_TO_ANSWER,
                verify=certificates or True,
            )
            return _keep_verified(fetched, path, sha256)
    except Exception as error:  # whatever failed, the remedy is to fetch the file by hand
        raise download_error(url, path, error) from error


def find_detector(given: str | Path | None, folder: Path) -> Path:
    """The detector that the user names, else the one in `folder`, downloaded if need be."""
    from aadcache.images.detect import detector

    path = folder / DETECTOR_FILE if given is None else Path(given)
    if given is None and not path.is_file():
        _download_detector(path)
    if not path.is_file():
        raise AadcacheError(f"There is no detector at {path}.")
    detector(path.absolute())  # refuse a wrong file now, and not in a worker
    return path.absolute()


def _download_detector(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    log.info("Fetching %s", DETECTOR_REPOSITORY)
    try:
        with using_hub(path.parent) as cache:
            fetched = hf_hub_download(DETECTOR_REPOSITORY, DETECTOR_FILE, cache_dir=cache)
        _keep_verified(Path(fetched), path, DETECTOR_SHA256)
    except Exception as error:
        raise download_error(hub_link(DETECTOR_REPOSITORY), path, error) from error


def hub_link(repository: str) -> str:
    return f"https://huggingface.co/{repository}"


@contextmanager
def using_hub(folder: Path) -> Iterator[Path]:
    """Yield the Hugging Face cache to use. If the hub does not answer, only that cache is read.

    Left alone, the hub's library tries a silent server for six minutes for each file.
    """
    from huggingface_hub import constants, get_session

    was_offline = constants.HF_HUB_OFFLINE
    no_answer = None
    try:
        get_session().head(constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # each release of the library has other kinds
        no_answer = error
        constants.HF_HUB_OFFLINE = True
    try:
        yield _hub_cache(folder)
    except FileNotFoundError as not_cached:
        # The library words a 403 or a 503 as a bad connection, and keeps the answer as the cause.
        raise no_answer or not_cached.__cause__ or not_cached from None
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def _hub_cache(folder: Path) -> Path:
    """The hub's own cache, or one in `folder` for a user who has no home folder."""
    from huggingface_hub import constants

    try:
        Path(constants.HF_HUB_CACHE).mkdir(parents=True, exist_ok=True)
    except OSError:
        return folder / ".hub"
    return Path(constants.HF_HUB_CACHE)


def _keep_verified(fetched: Path, path: Path, sha256: str) -> Path:
    found = file_sha256(fetched)
    if found != sha256:
        raise ValueError(f"its SHA-256 is {found}, not {sha256}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, mode=0o666) as temporary:
        shutil.copyfile(fetched, temporary)
    return path


def download_error(link: str, path: Path, error: Exception) -> AadcacheError:
    return AadcacheError(
        f"Could not download {link}\n({reason_of(error)})\n"
        f"Fetch it on another machine, and put it at {path}."
    )


def reason_of(error: Exception) -> str:
    """A library's message on one line. Drive's own words come after gdown's first line."""
    words = " ".join(str(error).split())
    return f"{type(error).__name__}: {words[:600]}"
