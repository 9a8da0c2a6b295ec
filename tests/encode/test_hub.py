"""Fetching an encoder, from a hub of our own on loopback, and working without it."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from unspur import InputError
from unspur.encode import hub
from unspur.encode.encoder import Encoder

COMMIT = "a" * 40
FILES = {
    "config.json": b"{}",
    "model.safetensors": b"weights",
    "tokenizer.json": b"{ }",
    "modeling.py": b"raise SystemExit",
    "pytorch_model.bin": b"a pickle",
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.asked.append(self.path)
        name = self.path.rpartition("/")[2]
        if "/tree/" in self.path:
            rows = [{"type": "file", "path": f, "size": len(FILES[f]), "oid": f} for f in FILES]
            body = json.dumps(rows).encode()
        else:
            body = FILES.get(name, json.dumps({"id": "us/model", "sha": COMMIT}).encode())
        self.send_response(403 if name in self.server.withheld else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.withheld = [], set()
        address = f"http://127.0.0.1:{server.server_port}"
        files = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_encoder_is_fetched_once_without_code_or_pickles(server):
    assert hub.identify("us/model") == ("us/model", COMMIT)
    server.asked.clear()
    folder = Encoder.choose("us/model").folder
    assert server.asked == []
    assert {file.name for file in folder.iterdir()} == set(list(FILES)[:3])


def test_an_interrupted_download_is_finished_not_used(server):
    server.withheld.add("tokenizer.json")
    with pytest.raises(InputError, match="could not be downloaded"):
        hub.identify("us/model")
    server.withheld.clear()
    assert (Encoder.choose("us/model").folder / "tokenizer.json").exists()


def test_offline_an_encoder_that_is_here_works_and_another_says_what_to_do(server, monkeypatch):
    hub.identify("us/model")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Encoder.choose("us/model").folder.is_dir()
    with pytest.raises(InputError, match="copy the model here and pass its folder"):
        Encoder.choose()
