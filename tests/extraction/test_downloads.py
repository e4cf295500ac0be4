"""Downloads, from servers on this machine that stand in for Google Drive and the hub."""

import hashlib
import http.server
import json
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import gdown
import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from helpers import photo_folder
from huggingface_hub import constants

import aadcache
from aadcache import AadcacheError
from aadcache.extraction import downloads
from aadcache.extraction.backbones import Backbone, lightcnn29, load_backbone

MODEL = "test_resnet.r160_in1k"
REPOSITORY = f"timm/{MODEL}"
SERVED = Path("served")
WEIGHTS = Path("data/weights")


class Files(http.server.BaseHTTPRequestHandler):
    """Serves the folder SERVED, with the headers that the hub's library asks for."""

    failure = None
    """A status to answer every request with."""

    def do_HEAD(self):
        path = SERVED / self.path.replace("/resolve/main", "").lstrip("/")
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(self.failure or (200 if content else 404))
        if not content and not self.failure:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@contextmanager
def serving(tls=None):
    SERVED.mkdir(exist_ok=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def point_at(address, monkeypatch):
    """Send the hub's requests, and those for the authors' link, to this address."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(lightcnn29, "URL", f"{address}/lightcnn.pth")


@pytest.fixture
def server(monkeypatch):
    with serving() as address:
        point_at(address, monkeypatch)
        yield


@contextmanager
def silent_server(monkeypatch, *, listens):
    """It refuses every connection, or accepts them and never answers."""
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        point_at(f"http://127.0.0.1:{silent.getsockname()[1]}", monkeypatch)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
        monkeypatch.setattr(downloads, "SECONDS_TO_ANSWER", 0.1)
        yield


def publish(repository=REPOSITORY, file="model.safetensors", without=None):
    """Serve a small timm model. Returns the digest of its weights, without the classifier."""
    torch.manual_seed(1)
    model = timm.create_model(MODEL)
    folder = SERVED / repository
    folder.mkdir(parents=True)
    config = {"architecture": "test_resnet", "pretrained_cfg": model.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))
    state = {name: value for name, value in model.state_dict().items() if name != without}
    save = safetensors.torch.save_file if file.endswith(".safetensors") else torch.save
    save(state, folder / file)
    model.reset_classifier(0)
    return Backbone(name=MODEL, network=model, preprocessing=aadcache.Preprocessing()).digest


def file_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def load(name):
    return load_backbone(f"timm:{name}", None, WEIGHTS)


def test_download_keeps_the_weights_even_if_the_detector_fails(server, monkeypatch):
    torch.save(lightcnn29.random_state("v2"), SERVED / "lightcnn.pth")
    monkeypatch.setattr(lightcnn29, "SHA256", file_sha256(SERVED / "lightcnn.pth"))
    with pytest.raises(AadcacheError, match="(?s)face_detection_yunet.*pth.tar is ready"):
        aadcache.download()
    assert [path.name for path in WEIGHTS.iterdir()] == [lightcnn29.FILE]


def test_a_download_with_the_wrong_checksum_is_not_kept(server):
    (SERVED / "lightcnn.pth").write_text("something else")
    (SERVED / downloads.DETECTOR_REPOSITORY).mkdir(parents=True)
    (SERVED / downloads.DETECTOR_REPOSITORY / downloads.DETECTOR_FILE).write_text("and again")
    with pytest.raises(AadcacheError, match="(?s)its SHA-256 is.*its SHA-256 is"):
        aadcache.download()
    assert not list(WEIGHTS.iterdir())


@pytest.mark.parametrize(("listens", "reason"), [(False, "refused"), (True, "timed out")])
def test_no_answer_is_refused_at_once_with_the_reason_the_link_and_the_place(
    listens, reason, run, monkeypatch
):
    started = time.monotonic()
    with silent_server(monkeypatch, listens=listens):
        message = run("download", status=1).stderr
        with pytest.raises(AadcacheError, match=f"(?s)co/{REPOSITORY}.*{reason}.*timm/{MODEL}"):
            load(MODEL)
    assert time.monotonic() - started < 20  # the hub's own retries take 23 s for one file
    assert lightcnn29.URL in message and f"data/weights/{lightcnn29.FILE}" in message
    assert message.count(reason) >= 2 and f"data/weights/{downloads.DETECTOR_FILE}" in message
    assert not constants.HF_HUB_OFFLINE


@pytest.mark.parametrize("status", [403, 429, 503])
def test_the_status_of_a_hub_that_refuses_is_given(server, status, monkeypatch):
    monkeypatch.setattr(Files, "failure", status)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the hub's retries
    for fetch in (aadcache.download, lambda: load(MODEL), lambda: load(f"hf-hub:{REPOSITORY}")):
        with pytest.raises(AadcacheError, match=rf"\b{status} ") as refusal:
            fetch()
        assert "check your connection" not in str(refusal.value)


def test_drives_reason_is_passed_on_with_the_other_source(monkeypatch):
    def over_quota(*arguments, **options):
        raise gdown.exceptions.FileURLRetrievalError(
            "Failed to retrieve file url:\n\n\tToo many users have viewed or\n\tdownloaded this"
        )

    monkeypatch.setattr(gdown, "download", over_quota)
    with pytest.raises(AadcacheError, match="(?s)users have viewed or downloaded.*v1.*idiap.ch"):
        load_backbone("lightcnn29", None, WEIGHTS)


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    "name", [MODEL, "test_resnet", f"hf-hub:{REPOSITORY}", f"local-dir:served/{REPOSITORY}"]
)
def test_timms_names_and_files_load(server, name, file):
    published = publish(file=file)
    backbone = load(name)
    assert backbone.digest == published and not backbone.untrained
    assert backbone.preprocessing.size == 160


def test_an_older_name_is_the_same_backbone_as_todays():
    backbone = load_backbone("timm:mobilenetv3_large_100_miil", "random", WEIGHTS)
    assert backbone.name == "timm:mobilenetv3_large_100.miil_in21k_ft_in1k"


@pytest.mark.parametrize("name", [MODEL, f"hf-hub:{REPOSITORY}"])
def test_a_repository_that_lacks_a_layer_is_refused(server, name):
    publish(without="conv1.0.weight")
    with pytest.raises(AadcacheError, match="Missing key.*conv1.0.weight"):
        load(name)
    assert not list(WEIGHTS.rglob("*.safetensors"))


@pytest.mark.parametrize("name", ["resnet19", "resnet18.a9", "", "timm/resnet18", "nowhere:x"])
def test_an_unknown_name_is_refused(server, name):
    with pytest.raises(AadcacheError, match="timm has no model|could not load timm"):
        load(name)


@pytest.mark.parametrize("offline_mode", [False, True])
@pytest.mark.parametrize("name", [MODEL, f"hf-hub:{REPOSITORY}"])
def test_a_model_in_the_hubs_cache_loads_offline(server, name, offline_mode, monkeypatch):
    published = publish()
    for file in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(REPOSITORY, file)
    with silent_server(monkeypatch, listens=False):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline_mode)
        assert load(name).digest == published


def test_the_data_folder_alone_is_enough_after_one_download(server):
    published = publish()
    load(MODEL)
    shutil.rmtree(SERVED)
    shutil.rmtree(constants.HF_HUB_CACHE)
    assert load(MODEL).digest == published


def test_the_hubs_own_file_in_the_data_folder_loads_as_in_the_first_release(server):
    published = publish()
    (WEIGHTS / "timm").mkdir(parents=True)
    (SERVED / REPOSITORY / "model.safetensors").rename(WEIGHTS / "timm" / f"{MODEL}.safetensors")
    assert load(MODEL).digest == published


def test_a_user_without_a_home_folder_can_download(server, monkeypatch):
    published = publish()
    Path("home").touch()  # nothing can be made below a file, even by root
    monkeypatch.setattr(constants, "HF_HUB_CACHE", "home/.cache/huggingface/hub")
    assert load(MODEL).digest == published


def test_a_run_on_a_hub_repository_predicts(server):
    publish("someone/faces")
    photo_folder(Path("data/table"), 24)
    aadcache.extract("table", backbone="timm:hf-hub:someone/faces", device="cpu")
    id_ = aadcache.fit(attr="ethnicity", method="linear").runs["id"][0]
    assert len(aadcache.predict(id_, "data/table")) == 24


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_private_authority_in_ssl_cert_file_is_trusted(monkeypatch):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=private"
    request += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out authority.pem"
    subprocess.run(["openssl", *request.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("authority.pem", "key.pem")
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(variable, raising=False)
    published = publish()
    (SERVED / "lightcnn.pth").write_text("weights")
    checksum = file_sha256(SERVED / "lightcnn.pth")

    with serving(tls) as address:
        point_at(address, monkeypatch)
        with pytest.raises(AadcacheError, match="CERTIFICATE_VERIFY_FAILED"):
            downloads.from_link(lightcnn29.URL, Path("kept"), checksum)
        monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
        assert downloads.from_link(lightcnn29.URL, Path("kept"), checksum).is_file()
        huggingface_hub.close_session()  # a session reads the variable when it is made
        try:
            assert load(MODEL).digest == published
        finally:
            huggingface_hub.close_session()
