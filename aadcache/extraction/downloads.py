"""Fetching weights and the face detector into the data folder's `weights/`."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from aadcache.errors import AadcacheError
from aadcache.progress import log
from aadcache.store.files import file_sha256, replacing

HUB = "https://huggingface.co"
DETECTOR_REPOSITORY = "opencv/face_detection_yunet"
DETECTOR_FILE = "face_detection_yunet_2023mar.onnx"
DETECTOR_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
SECONDS_TO_ANSWER = 10


@contextmanager
def fetching(link: str, path: Path, sha256: str | None = None) -> Iterator[Path]:
    """Yield a file to download into, which becomes `path` if its checksum is right."""
    log.info("Fetching %s", link)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, mode=0o666) as temporary:
            yield temporary
            if sha256 and (found := file_sha256(temporary)) != sha256:
                raise ValueError(f"its SHA-256 is {found}, not {sha256}")
    except Exception as error:  # whatever failed, the remedy is to fetch the file by hand
        raise AadcacheError(
            f"Could not download {link}\n({reason_of(error)})\n"
            f"Fetch it on another machine, and put it at {path}."
        ) from error


def from_link(url: str, path: Path, sha256: str) -> Path:
    """Download a Google Drive link, or any other."""
    import gdown

    # gdown's HTTP library reads the first of these variables by itself, but not the second.
    certificates = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")
    with fetching(url, path, sha256) as temporary, temporary.open("wb") as file:
        gdown.download(
            url,
            file,
            quiet=True,
            use_cookies=False,
            timeout=SECONDS_TO_ANSWER,
            verify=certificates or True,
        )
    return path


def find_detector(given: str | Path | None, folder: Path) -> Path:
    """The detector that the user names, else the one in `folder`, downloaded if need be."""
    from aadcache.images.detect import detector

    path = folder / DETECTOR_FILE if given is None else Path(given)
    if given is None and not path.is_file():
        from huggingface_hub import hf_hub_download

        link = f"{HUB}/{DETECTOR_REPOSITORY}"
        with fetching(link, path, DETECTOR_SHA256) as temporary, using_hub(folder) as cache:
            fetched = hf_hub_download(DETECTOR_REPOSITORY, DETECTOR_FILE, cache_dir=cache)
            shutil.copyfile(fetched, temporary)
    if not path.is_file():
        raise AadcacheError(f"There is no detector at {path}.")
    detector(path.absolute())  # refuse a wrong file now, and not in a worker
    return path.absolute()


@contextmanager
def using_hub(folder: Path) -> Iterator[Path]:
    """Yield the Hugging Face cache to use. If the hub does not answer, only that cache is read.

    Left alone, the hub's library tries a silent server for six minutes for each file.
    """
    from huggingface_hub import constants, get_session

    cache = Path(constants.HF_HUB_CACHE)
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError:  # the user has no home folder
        cache = folder / ".hub"

    was_offline = constants.HF_HUB_OFFLINE
    no_answer = None
    try:
        get_session().head(constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # each release of the library has other kinds
        no_answer = error
        constants.HF_HUB_OFFLINE = True
    try:
        yield cache
    except FileNotFoundError as not_cached:
        # The library words a 403 or a 503 as a bad connection, and keeps the answer as the cause.
        raise no_answer or not_cached.__cause__ or not_cached from None
    finally:
        constants.HF_HUB_OFFLINE = was_offline


@contextmanager
def loading(family: str, name: str, folder: Path) -> Iterator[Any]:
    """Yield the hub's cache, or None for a `local-dir:` name, and explain a library's failures."""
    try:
        with nullcontext() if name.startswith("local-dir:") else using_hub(folder) as cache:
            yield cache
    except Exception as error:  # the model's library, the hub and torch each raise their own kinds
        raise AadcacheError(
            f"aadcache could not load {family}{name}\n({reason_of(error)})\n"
            "Without a network, put the repository's files in a folder, and name it as "
            f"{family}local-dir:FOLDER."
        ) from error


def reason_of(error: Exception) -> str:
    """A library's message on one line. Drive's own words come after gdown's first line."""
    words = " ".join(str(error).split())
    return f"{type(error).__name__}: {words[:600]}"
