"""The default encoder itself. The first run downloads it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from unspur.detect.true_names import is_true_name
from unspur.encode import hardware
from unspur.encode.calibration import agreement, sample
from unspur.encode.encoder import Encoder
from unspur.encode.towers import TextTower

on_cpu = pytest.mark.skipif(hardware.has_gpu() or not hardware.is_x86(), reason="for x86 CPUs")


@pytest.fixture
def encoder(converted, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(converted))
    return Encoder.choose()


@pytest.fixture
def mirrored(encoder):
    """A temple, a flower and shapes, otherwise than the conversion saw them."""
    return [Image.fromarray(pixels[10:, :10:-1]) for pixels in sample(encoder.preprocessing)[:3]]


@on_cpu
def test_the_default_path_agrees_with_full_precision_and_knows_what_it_sees(encoder, mirrored):
    assert encoder.spec.numeric == "int8-merged"
    fast = encoder.pictures(mirrored)
    assert agreement(fast, Encoder.choose(exact=True).pictures(mirrored)) > 0.96
    phrases = ["A Chinese temple", "an orange flower", "a circle, a square and a triangle"]
    texts = encoder.texts(phrases)
    assert (fast @ texts.T).argmax(1).tolist() == [0, 1, 2]
    assert_allclose(texts, TextTower(encoder.folder).vectors(phrases), atol=1e-4)


@on_cpu
def test_a_run_moved_to_a_cpu_with_avx2_alone_is_checked_again_and_agrees(
    encoder, mirrored, tmp_path
):
    """Without VNNI, sums of 8-bit products saturate at 16 bits."""
    np.save(
        tmp_path / "pixels.npy", mirrored_pixels := [*map(encoder.preprocessing.whole, mirrored)]
    )
    script = f"""
import logging, sys, numpy as np
from unspur.encode.encoder import Encoder, EncoderSpec
logging.basicConfig(level=logging.INFO)
np.save("vectors.npy", Encoder({encoder.spec!r}).embed_pixels(np.load("pixels.npy")))
assert "torch" not in sys.modules
"""
    older = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    line = [sys.executable, "-c", script]
    done = subprocess.run(line, cwd=tmp_path, env=older, capture_output=True, text=True)
    assert done.returncode == 0 and "Converting" in done.stderr, done.stderr
    here = encoder.embed_pixels(np.stack(mirrored_pixels))
    assert agreement(np.load(tmp_path / "vectors.npy"), here) > 0.97


def test_a_word_is_a_true_name_only_for_what_is_in_the_picture(encoder, mirrored):
    flower = encoder.patches(mirrored[1:2])
    assert is_true_name("flower", flower)
    assert not is_true_name("bee", flower)


def test_a_copy_in_a_folder_is_the_default_encoder(encoder):
    copy = Encoder.choose(encoder.folder)
    assert (copy.spec.revision, copy.spec.numeric) == (encoder.spec.revision, encoder.spec.numeric)
    assert copy.folder == encoder.folder.resolve()
