"""Past each stated limit there is a refusal, in a process whose memory is capped."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unspur.data.dataset import MAX_CLASSES, read_data, training_classes
from unspur.data.predictions import read_predictions

CAPPED = """
import os, re, resource, sys
import pandas, pyarrow
from unspur.data import manifest
from unspur.data.dataset import read_data, training_classes
from unspur.data.images import open_image
from unspur.data.names import check_phrase
from unspur.data.predictions import read_predictions
from unspur.errors import InputError

used = int(re.search(r"VmData:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 200 * 2**20,) * 2)
try:
    {code}
except InputError as error:
    print(error)
"""


@pytest.fixture
def capped(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")  # the others reserve address space

    def capped(code):
        command = [sys.executable, "-c", CAPPED.format(code=code)]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return capped


@pytest.mark.parametrize("side", [11_000, 100_000])
def test_too_many_pixels(tmp_path, capped, side):
    file = tmp_path / "huge.png"
    Image.new("RGB", (1, 1)).save(file)
    png = bytearray(file.read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    file.write_bytes(png)
    assert "'huge.png': it is past the limit of 120,000,000" in capped("open_image('huge.png')")


def test_too_many_classes(tmp_path, make, capped):
    rows = "".join(f"{i}.png,class {i}\n" for i in range(100_000))
    (make(tmp_path, "0.png") / "a.csv").write_text("path,label\n" + rows)
    assert "limit is 10,000" in capped("training_classes(read_data('a.csv'))")


def test_too_long_a_phrase(capped):
    message = capped("check_phrase('a b ' * 10_000_000)")
    assert "limit is 200" in message and len(message) < 200


def test_too_long_a_line(tmp_path, capped):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**30)
    assert "limit of 1,000,000 characters" in capped("read_data('a.csv')")


def test_many_rows_fit_in_little_memory(tmp_path, make, capped):
    paths = [f"{i % 100}/{i}.png" for i in range(150_000)]
    labels = "".join(f"{path},{'ab'[i % 2]}\n" for i, path in enumerate(paths))
    (make(tmp_path, paths[0]) / "a.csv").write_text("path,label\n" + labels)
    outputs = [f"{path},{i},-1\n" for i, path in enumerate(paths)]
    (tmp_path / "b.csv").write_text("path,a,b\n" + "".join(reversed(outputs)))
    code = (
        "x = read_predictions('b.csv', read_data('a.csv'), 'ab'); print(int(x[123456, 0]), len(x))"
    )
    assert capped(code).split() == ["123456", "150000"]


def test_as_many_classes_as_the_limit(tmp_path):
    classes = [f"class {i:05}" for i in range(MAX_CLASSES)]
    data = read_data((np.zeros((2 * MAX_CLASSES, 1)), classes * 2))
    assert training_classes(data) == classes
    logits = np.random.default_rng(0).normal(size=(3, MAX_CLASSES)).round(3)
    pd.DataFrame(logits, pd.Index(data.paths[:3], name="path"), classes).to_csv(tmp_path / "a.csv")
    assert np.array_equal(
        read_predictions(tmp_path / "a.csv", data.take(range(3)), classes), logits
    )
