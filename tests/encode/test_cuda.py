"""Every path on a real GPU, with random networks of the usual sizes. Nothing is downloaded.

CUDA_VISIBLE_DEVICES=0 pytest tests/encode/test_cuda.py
"""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from squares import WORDS
from tiny import tiny_encoder

import unspur
from benchmarks.stock import random_encoder
from unspur.data.images import open_image
from unspur.demos import leaves
from unspur.encode import hardware
from unspur.encode.calibration import agreement
from unspur.encode.encoder import Encoder
from unspur.models.loading import load_model

pytestmark = pytest.mark.skipif(not hardware.has_gpu(), reason="needs a GPU")

CLASSES = list(leaves.CLASSES)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The demo's leaves. Some scorched ones have a ruler, as the column ``ruler`` says."""
    folder = tmp_path_factory.mktemp("leaves")
    drawn = leaves.write(folder, train_size=200, val_size=0, test_size=80)
    drawn[drawn.split == "train"].drop(columns="split").to_csv(folder / "train.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def files(data):
    return [str(data / path) for path in pd.read_csv(data / "test.csv").path]


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    folder = random_encoder(tmp_path_factory.mktemp("siglip"))
    for file in tiny_encoder(tmp_path_factory.mktemp("tiny")).glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


@pytest.fixture(scope="module")
def resnet(data, tmp_path_factory):
    """A ResNet-50 that is trained on the leaves from scratch."""
    torch.manual_seed(0)
    module = timm.create_model("resnet50", num_classes=len(CLASSES))
    table = pd.read_csv(data / "train.csv")
    pixels = prepared(module, [data / path for path in table.path]).to(hardware.device())
    y = torch.tensor([CLASSES.index(label) for label in table.label], device=pixels.device)
    optimiser = torch.optim.AdamW(module.to(pixels.device).parameters(), 3e-4)
    for rows in torch.randint(len(y), (150, 32)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(pixels[rows]), y[rows]).backward()
        optimiser.step()
    folder = tmp_path_factory.mktemp("resnet")
    timm.models.save_for_hf(module.cpu(), folder, {"label_names": CLASSES}, safe_serialization=True)
    return folder


def prepared(module, files):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    return torch.stack([transform(open_image(file)) for file in files])


def logits_on_the_cpu(folder, files):
    module = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    with torch.no_grad():
        return module(prepared(module, files)).numpy()


def error(found, exact):
    return np.linalg.norm(found.astype(float) - exact) / np.linalg.norm(exact - exact.mean(0))


def test_the_encoder_agrees_with_the_cpu(siglip, files):
    fast = Encoder.choose(siglip)
    exact = Encoder.choose(siglip, exact=True)
    assert fast.spec.numeric == "fp16"
    pictures = [open_image(file) for file in files[:8]]
    module, preprocess = exact.image_module()
    on_the_cpu = module(torch.stack([preprocess(picture) for picture in pictures])).numpy()
    assert_allclose(exact.pictures(pictures), on_the_cpu, atol=1e-5)
    assert agreement(fast.pictures(pictures), on_the_cpu) > 0.999
    assert agreement(fast.patches(pictures), exact.patches(pictures)) > 0.99
    assert_allclose(np.linalg.norm(fast.texts(WORDS), axis=1), 1, atol=1e-5)

    found = fast.images(files, tiles=True, patches=True)
    wanted = exact.images(files, tiles=True, patches=True)
    assert error(found.vectors, wanted.vectors.astype(float)) < 0.05
    assert error(found.tiles, wanted.tiles.astype(float)) < 0.05
    assert error(found.patch_features, wanted.patch_features.astype(float)) < 0.05
    assert_array_equal(fast.patch_features(files, keep=False), found.patch_features)


def test_the_users_model_agrees_with_the_cpu(resnet, files):
    model = load_model(resnet, classes=CLASSES)
    on_the_cpu = logits_on_the_cpu(resnet, files)
    assert_allclose(model.logits(files), on_the_cpu, atol=1e-3)
    fast = model.logits(files, fast=True)
    assert 0 < error(fast, on_the_cpu) < 0.02
    assert model.saliency(open_image(files[0]), 0).max() > 0


@pytest.mark.parametrize("method", ["last-layer", "fine-tune"])
def test_a_repair_is_repeatable_and_its_export_agrees_on_the_cpu(
    data, files, siglip, resnet, tmp_path, method
):
    options = {"model": resnet, "encoder": siglip, "vocabulary": WORDS, "columns": ["ruler"]}
    run = unspur.find(data / "train.csv", tmp_path / "run", **options)
    before = run.predict(files)[CLASSES]
    run.probe()
    run.mark("column:ruler")
    run.fix(method)
    after = run.predict(files)[CLASSES]
    assert not np.allclose(after, before, atol=1e-3)
    run.evaluate(data / "test.csv")

    exported = logits_on_the_cpu(run.export(tmp_path / "repaired"), files)
    assert_allclose(torch.tensor(exported).softmax(1), after, atol=1e-3)
    run.fix(method)
    assert_allclose(run.predict(files)[CLASSES], after, atol=1e-6)


@pytest.mark.parametrize("train_backbone", [False, True])
def test_prototypes_are_trained_repaired_and_exported(
    data, files, siglip, tmp_path, train_backbone
):
    backbone = tmp_path / "backbone"
    timm.models.save_for_hf(timm.create_model("convnext_tiny"), backbone, safe_serialization=True)
    run = unspur.train(
        data / "train.csv",
        tmp_path / "run",
        kind="prototypes",
        backbone=backbone,
        train_backbone=train_backbone,
        epochs=4,
        encoder=siglip,
        vocabulary=WORDS,
    )
    run.mark(run.findings.concept.iloc[0])
    run.fix()
    after = run.predict(files)[CLASSES]
    module = run.module()
    pixels = torch.stack([module.preprocess(open_image(file)) for file in files[:8]])
    with torch.no_grad():
        assert_allclose(module(pixels).softmax(1), after[:8], atol=0.02)
    graph = run.export(tmp_path / "repaired.onnx")
    assert graph.stat().st_size > 50e6  # the backbone is in it
