"""A conversion is made only where it pays off, and used only where it agrees."""

import numpy as np
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tiny_models import CLASSES

from unspur.encode import hardware
from unspur.models import converted, quantise
from unspur.models.loading import load_model
from unspur.models.resizing import Resizing

pytestmark = [
    pytest.mark.skipif(not hardware.is_x86(), reason="conversions are for x86"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]
OPTIONS = {
    "classes": CLASSES,
    "model_classes": CLASSES,
    "transform": {"size": 48, "mean": 0.5, "std": 0.25},
}


@pytest.fixture(autouse=True)
def pays_off_from_40_images(monkeypatch):
    monkeypatch.setattr(hardware, "has_gpu", lambda: False)
    monkeypatch.setattr(converted, "LEAST_IMAGES", 40)
    monkeypatch.delattr(torch.jit, "trace", raising=False)  # as in torch 2.16
    monkeypatch.setattr(converted, "LEAST_OPERATIONS_A_CORE", 0)


@pytest.fixture
def files(write_pictures):
    return write_pictures(48)


def resnet(name="test_resnet"):
    """With channels of very different sizes, as trained networks have."""
    torch.manual_seed(0)
    module = timm.create_model(name, num_classes=3).eval()
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.weight.data.log_normal_(0, 0.7)
            part.bias.data.normal_(0, 0.1)
    return module


def precision(model):
    conversion = model._runner._conversion
    return conversion and conversion.precision


def error(fast, exact):
    return np.linalg.norm(fast - exact) / np.linalg.norm(exact - exact.mean(0))


@pytest.mark.parametrize("as_onnx", [False, True])
def test_a_large_job_converts_once_and_a_small_one_does_not(tmp_path, files, monkeypatch, as_onnx):
    source = resnet()
    if as_onnx:
        source = tmp_path / "m.onnx"
        torch.onnx.export(resnet(), (torch.zeros(1, 3, 48, 48),), source, external_data=False)
    model = load_model(source, **OPTIONS)
    few = model.features(files[:8], fast=True)
    assert precision(model) is None
    fast = model.logits(files, fast=True)
    assert precision(model) == "int8" or "avx512_vnni" not in hardware.cpu_flags()
    assert 0 < error(fast, model.logits(files)) < 0.15
    assert error(model.features(files[:8], fast=True), few) < 0.2

    monkeypatch.setattr(converted, "convert", lambda *_: pytest.fail("converted again"))
    again = load_model(source, **OPTIONS)
    assert_array_equal(again.logits(files, fast=True), fast)
    assert_allclose(
        again.picture_logits([Image.open(file) for file in files[:3]]), fast[:3], atol=1e-6
    )


def test_a_large_jpeg_is_decoded_small_for_fitting_and_whole_for_predictions(files, monkeypatch):
    Image.open(files[0]).resize((1600, 1200)).save(photo := files[0] + ".jpg")
    model, sizes, resize = load_model(resnet(), **OPTIONS), [], Resizing.__call__
    model.logits([photo]), model.logits([photo], fast=True)
    monkeypatch.setattr(Resizing, "__call__", lambda s, p: sizes.append(p.size) or resize(s, p))
    Image.open(files[1]).resize((1600, 1200)).save(photo)
    assert_allclose(model.logits([photo], fast=True), model.logits([photo]), rtol=0.05)
    assert sizes == [(200, 150), (1600, 1200)]


def test_equalising_channels_alone_changes_nothing(files):
    network = load_model(resnet(), **OPTIONS).network
    inputs = [network.graph_input(network.prepare(Image.open(file))) for file in files[:4]]
    graph = network.openvino_graph(inputs[0])
    equalised = quantise.quantised(graph, quantise.ranges(graph, inputs), unrounded=99)
    before, after = (converted._saved("f32", g) for g in (graph, equalised))
    assert before.weights != after.weights
    assert_allclose(after.outputs(inputs), before.outputs(inputs), rtol=2e-3, atol=1e-3)


def test_a_precision_that_strays_is_passed_over(files, monkeypatch):
    monkeypatch.setattr(quantise, "_HEADROOM", 0.05)  # clips most activations
    model = load_model(resnet(), **OPTIONS)
    assert error(model.logits(files, fast=True), model.logits(files)) < 0.15
    assert precision(model) in ("bf16", "f32")


def test_a_conversion_is_checked_again_on_images_of_another_kind(files):
    load_model(resnet(), **OPTIONS).logits(files, fast=True)
    for file in files:  # so faint that they differ by less than a step of 8 bits
        Image.open(file).point(lambda value: 127 + value // 100).save(file)
    model = load_model(resnet(), **OPTIONS)
    assert error(model.logits(files, fast=True), model.logits(files)) < 0.2


def test_a_model_that_cannot_be_exported_keeps_its_own_runtime_quietly(files, capfd):
    class Branching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = resnet()

        def forward(self, x):
            return self.inner(torch.stack([one if one.mean().item() > 0 else -one for one in x]))

    model = load_model(Branching(), **OPTIONS)
    assert error(model.logits(files, fast=True), model.logits(files)) < 0.15
    assert precision(model) is None
    assert capfd.readouterr().err == ""


def test_many_edited_pictures_convert_too(files):
    model, pictures = (
        load_model(
            resnet("test_vit"), **OPTIONS | {"transform": {"size": 160, "mean": 0.5, "std": 0.25}}
        ),
        [*map(Image.open, files)],
    )
    assert error(model.picture_logits(pictures), model.picture_logits(pictures, fast=False)) < 0.15
    assert precision(model) in ("bf16", "f32")
