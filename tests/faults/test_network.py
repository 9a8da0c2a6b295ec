"""What the product tries to connect to. strace sees native code too, and fails every attempt."""

import os
import re
import secrets
import shutil
import socket
import subprocess
import sys

import pytest
import tiny_models
from squares import write_squares

from unspur.encode.encoder import Encoder

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

LOOP = """
import sys, unspur
run = unspur.find("train.csv", "run", model="model.onnx", trust_outputs=True)
run.mark(sys.argv[1], "column:site")
for method in ("blend", "auto"):
    run.fix(method)
    run.evaluate("test.csv")
run.predict("test.csv", out="predictions.csv")
run.export("repaired.onnx")
"""


def traced(line, folder, **environment):
    """The finished process, and the port of each internet address that it tried to reach."""
    calls, log = "connect,sendto,sendmsg,sendmmsg", folder / "calls.txt"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", log, "-e", f"trace={calls}"]
    # As on a user's machine: some libraries keep quiet in CI, or when told to by a variable.
    quiet = re.compile("^CI$|TELEMETRY|OFFLINE|PROXY|DO_NOT_TRACK", re.IGNORECASE)
    done = subprocess.run(
        [*strace, "-e", f"inject={calls}:error=ENETUNREACH", *line],
        cwd=folder,
        env={name: v for name, v in os.environ.items() if not quiet.search(name)} | environment,
        capture_output=True,
        text=True,
    )
    return done, {int(port) for port in re.findall(r"sin6?_port=htons\((\d+)\)", log.read_text())}


def test_the_loop_connects_to_nothing_once_the_encoder_is_here(tmp_path):
    assert Encoder.choose().folder.is_dir()
    write_squares(tmp_path, {"train": 12, "test": 4})
    tiny_models.save("onnx", tmp_path, ["red", "blue"])
    # Content that no cache has seen, so that both of the encoder's towers run.
    fresh = secrets.token_hex(4)
    with (tmp_path / "train/red/0.png").open("a") as image:
        image.write(fresh)
    done, ports = traced([sys.executable, "-c", LOOP, f"a tag that reads {fresh}"], tmp_path)
    assert done.returncode == 0, done.stderr
    assert ports == set()


def test_without_the_encoder_only_the_hub_is_tried(tmp_path, program):
    write_squares(tmp_path, {"train": 4})
    with socket.create_server(("127.0.0.1", 0)) as hub:
        port = hub.getsockname()[1]
        empty = {name: str(tmp_path / name) for name in ("HF_HOME", "HF_HUB_CACHE", "UNSPUR_CACHE")}
        line = [program, "find", "train.csv", "--out", "run"]
        done, ports = traced(line, tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{port}", **empty)
    assert ports == {port}
    assert done.returncode == 2 and "could not be downloaded" in done.stderr
