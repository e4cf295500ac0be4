import functools
import http.server
import threading
from pathlib import Path

import huggingface_hub
import pytest
import torch

import aadcache
from aadcache import AadcacheError
from aadcache.extraction import downloads
from aadcache.extraction.backbones import lightcnn29
from aadcache.store.files import file_sha256


@pytest.fixture
def link(tmp_path, monkeypatch):
    """The authors' link, pointed at a server on this machine."""
    torch.save(lightcnn29.random_state("v2"), "served.pth")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(lightcnn29, "URL", f"http://127.0.0.1:{server.server_port}/served.pth")
        yield
        server.shutdown()


def test_download_keeps_the_weights_even_if_the_detector_fails(link, monkeypatch):
    monkeypatch.setattr(lightcnn29, "SHA256", file_sha256(Path("served.pth")))
    with pytest.raises(AadcacheError, match="(?s)face_detection_yunet.*pth.tar is ready"):
        aadcache.download()
    assert [path.name for path in Path("data/weights").iterdir()] == [lightcnn29.FILE]


def test_a_download_with_the_wrong_checksum_is_not_kept(link):
    with pytest.raises(AadcacheError, match="its SHA-256 is"):
        aadcache.download()
    assert not list(Path("data/weights").iterdir())


def test_without_a_network_the_link_and_the_place_are_given(run):
    message = run("download", status=1).stderr
    assert lightcnn29.URL in message and f"data/weights/{lightcnn29.FILE}" in message


def test_the_hub_is_asked_once_and_for_each_name_in_turn(monkeypatch):
    asked = []

    def fake(repository, name, local_dir):
        asked.append(name)
        if name == "first":
            raise huggingface_hub.errors.LocalEntryNotFoundError(name)
        Path(local_dir, name).write_text("weights")
        return Path(local_dir, name)

    monkeypatch.setattr(downloads, "check_reachable", lambda url: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fake)
    for _ in range(2):
        assert downloads.from_hub("a/b", ["first", "second"], Path("w/m")).read_text() == "weights"
    assert asked == ["first", "second"]
