"""Fetching an encoder, from a hub of our own on loopback, and working without it."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import open_clip
import pytest
import tiny_models
import transformers
from huggingface_hub import constants, hf_hub_download
from numpy.testing import assert_allclose
from safetensors.torch import save_file

from unspur import InputError
from unspur.encode import hub
from unspur.encode.encoder import Encoder
from unspur.models.loading import load_model, reopen_model

COMMIT = "a" * 40
PHRASES = ["a ruler", "sky"]
FILES = {
    "config.json": b'{"text_config": {}}',
    "model.safetensors": b"weights",
    "tokenizer.json": b"{ }",
    "preprocessor_config.json": b"{  }",
    "modeling.py": b"raise SystemExit",
    "pytorch_model.bin": b"a pickle",
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.asked.append(self.path)
        name = self.path.rpartition("/")[2]
        files, commit = self.server.files, self.server.commit
        if "/tree/" in self.path:
            rows = [{"type": "file", "path": f, "size": len(files[f]), "oid": f} for f in files]
            body = json.dumps(rows).encode()
        else:
            about = {"id": "us/model", "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            body = files.get(name, json.dumps(about).encode())
        self.send_response(self.server.refusal[0] if name in self.server.withheld else 200)
        self.send_header("X-Error-Code", self.server.refusal[1])
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.withheld = [], set()
        server.files, server.commit, server.refusal = FILES, COMMIT, (403, "")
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
    assert {file.name for file in folder.iterdir()} == set(list(FILES)[:4])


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


def test_what_another_program_cached_in_part_is_finished(server):
    for name in ("config.json", "model.safetensors"):
        hf_hub_download("us/model", name)
    assert (Encoder.choose("us/model").folder / "tokenizer.json").exists()


@pytest.fixture
def on_bert(server, tmp_path):
    """An open_clip encoder whose text model's settings and tokenizer are on the hub as us/bert.

    Returns its folder, and its vectors for `PHRASES` from open_clip itself.
    """
    bert = tmp_path / "bert"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    transformers.BertConfig(vocab_size=8, num_hidden_layers=1, **sizes).save_pretrained(bert)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "ruler", "sky"]
    (bert / "vocab.txt").write_text("\n".join(words))
    server.files = {file.name: file.read_bytes() for file in bert.iterdir()}
    server.files["model.safetensors"] = b"weights that the encoder has already"

    text = {"hf_model_name": str(bert), "hf_model_pretrained": False, "context_length": 8}
    vision = {"layers": 1, "width": 64, "patch_size": 16, "image_size": 32}
    model = open_clip.CustomTextCLIP(24, vision, text).eval().requires_grad_(False)
    tokens = open_clip.tokenizer.HFTokenizer(str(bert), context_length=8)(PHRASES)
    folder = tmp_path / "encoder"
    folder.mkdir()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    text = {"hf_model_name": "us/bert", "hf_tokenizer_name": "us/bert", "context_length": 8}
    config = {"model_cfg": {"embed_dim": 24, "vision_cfg": vision, "text_cfg": text}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder, model.encode_text(tokens, normalize=True)


def test_a_text_model_in_a_second_repository_is_fetched_once_without_weights(server, on_bert):
    folder, expected = on_bert
    assert_allclose(Encoder.choose(folder, exact=True).texts(PHRASES), expected, atol=1e-5)
    assert not any("safetensors" in path for path in server.asked)
    server.asked.clear()
    Encoder.choose(folder, exact=True).texts(["a sky"])
    assert server.asked == []


def test_offline_a_second_repository_is_named_and_a_copy_of_it_serves(on_bert, monkeypatch):
    folder, expected = on_bert
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    encoder = Encoder.choose(folder, exact=True)
    with pytest.raises(InputError, match=r"hf download us/bert .* --local-dir text_model"):
        encoder.pictures([])
    shutil.copytree(folder.parent / "bert", folder / "text_model")
    assert_allclose(Encoder(encoder.spec).texts(PHRASES), expected, atol=1e-5)


def test_a_gated_model_says_to_log_in(server):
    server.withheld, server.refusal = set(FILES), (401, "GatedRepo")
    with pytest.raises(InputError, match=r"gated.*hf auth login"):
        hub.identify("us/model")
    with pytest.raises(InputError, match=r"gated.*hf auth login"):
        load_model("us/model", classes=tiny_models.CLASSES)


def test_the_users_model_is_its_newest_commit_and_a_run_keeps_its_own(
    server, tmp_path, monkeypatch
):
    def push(commit, labels):
        folder = tiny_models.save_timm(tmp_path / commit, labels)
        server.files, server.commit = {f.name: f.read_bytes() for f in folder.iterdir()}, commit
        return load_model("us/model", classes=tiny_models.CLASSES)

    old, new = push("a" * 40, tiny_models.OUTPUTS), push("b" * 40, tiny_models.CLASSES)
    assert (new.record["revision"], new.outputs) == ("b" * 40, tiny_models.CLASSES)
    server.asked.clear()
    assert reopen_model(old.record).record["revision"] == "a" * 40
    assert server.asked == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model("us/model", classes=tiny_models.CLASSES).record["revision"] == "b" * 40
