"""What goes wrong on a GPU, with the card's part played by mocks."""

import shutil

import numpy as np
import pytest
import tiny_models as tiny
import torch
from encode.plain import write_noise
from numpy.testing import assert_allclose
from tiny import tiny_encoder

from unspur import InputError
from unspur.bottleneck.backbone import Backbone, on_grid
from unspur.encode import hardware
from unspur.encode.encoder import Encoder
from unspur.models.loading import load_model


@pytest.fixture
def claimed_gpu(monkeypatch):
    """Settings are made as for a GPU, and the arithmetic runs on the CPU."""
    monkeypatch.setattr(hardware, "has_gpu", lambda: True)
    monkeypatch.setattr(hardware, "device", lambda: torch.device("cpu"))


def tiny_model():
    return load_model(
        tiny.module(), classes=tiny.CLASSES, model_classes=tiny.OUTPUTS, transform=tiny.PLAIN
    )


def with_room_for(module, pictures):
    def check(_, inputs):
        if len(inputs[0]) > pictures:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    return module.register_forward_pre_hook(check)


def uses_tf32():
    return torch.backends.cudnn.conv.fp32_precision == "tf32"


def test_a_card_that_torch_has_no_kernels_for_leaves_the_work_to_the_cpu(monkeypatch, caplog):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert not hardware.has_gpu.__wrapped__()
    assert "no kernel image" in caplog.text


def test_predictions_are_made_without_tf32_and_the_setting_is_put_back(claimed_gpu, tmp_path):
    model, seen = tiny_model(), []
    model.network.module.register_forward_hook(lambda *_: seen.append(uses_tf32()))
    model.logits(write_noise(tmp_path / "images", 2)[0])
    assert set(seen) == {False} and uses_tf32()


def test_a_batch_that_does_not_fit_is_split_and_one_image_says_what_to_do(claimed_gpu, tmp_path):
    files, _ = write_noise(tmp_path / "images", 11)
    model, encoder = tiny_model(), Encoder.choose(tiny_encoder(tmp_path / "clip"), exact=True)
    shown = [*map(model.open, files)]
    for module, run in [
        (model.network.module, lambda: model.picture_logits(shown, fast=False)),
        (
            encoder._image_tower.module,
            lambda: np.hstack(
                [x.reshape(11, -1) for x in encoder.pictures_with_patch_features(shown)]
            ),
        ),
    ]:
        expected = run()
        with with_room_for(module, 2):
            assert_allclose(run(), expected, atol=2e-3)
        with with_room_for(module, 0), pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
            run()


def test_training_uses_deterministic_algorithms_and_explains_a_lack_of_memory(claimed_gpu):
    with pytest.raises(InputError, match="Try less"), hardware.training("Try less."):
        assert torch.are_deterministic_algorithms_enabled()
        raise torch.OutOfMemoryError("CUDA out of memory.")
    assert not torch.are_deterministic_algorithms_enabled()


def test_no_network_swaps_its_layers_for_kernels_from_the_hub(tmp_path):
    """transformers would download and run them, once a network on a GPU is set to train."""
    folder = tiny_encoder(tmp_path / "encoder")
    encoder, _ = Encoder.choose(folder, exact=True).image_module()
    saved = tiny.save_transformers(tmp_path / "model")
    users = load_model(saved, classes=tiny.CLASSES).network.module
    for network in (encoder.model, Backbone(saved, trainable=True).model, users):
        assert not network.train().use_kernels


def test_the_repeatable_pooling_is_the_usual_one():
    maps = torch.randn(2, 3, 14, 16, generator=torch.Generator().manual_seed(0))
    assert_allclose(
        on_grid(maps.clone().requires_grad_(), 13).detach(), on_grid(maps, 13), atol=1e-5
    )
