"""Files of weights with an architecture: built exactly as they were saved from, or refused."""

import argparse
import copy
import json

import numpy as np
import pytest
import timm
import tiny_models as tiny
import torch
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import save_file
from tiny_models import CLASSES, OUTPUTS
from torch import nn
from torch.optim.swa_utils import AveragedModel
from torchvision import models

from unspur import InputError
from unspur.models.loading import load_model, reopen_model
from unspur.models.network import Layer
from unspur.models.preprocessing import from_settings

IN_DATA_ORDER = [OUTPUTS.index(name) for name in CLASSES]


def resnet(seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet", num_classes=3, **options)


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def batch(files, settings):
    prepare = from_settings(settings)
    return torch.stack([torch.as_tensor(prepare(Image.open(file))) for file in files])


@torch.no_grad()
def logits(module, files, settings=tiny.PLAIN):
    return module.eval()(batch(files, settings))[:, IN_DATA_ORDER].numpy()


@torch.no_grad()
def settle(module, files, settings):
    """Give the batch norms these pictures' statistics, so that outputs depend on the picture."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.train()
    module(batch(files, settings))


@pytest.fixture
def load(tmp_path):
    def load(contents, architecture="test_resnet", transform=tiny.PLAIN, **options):
        torch.save(contents, tmp_path / "weights.pth")
        return load_model(
            tmp_path / "weights.pth",
            classes=CLASSES,
            model_classes=OUTPUTS,
            architecture=architecture,
            transform=transform,
            **options,
        )

    return load


def negated(model):
    return Layer(-model.layer.weight, -model.layer.bias)


WRAPPINGS = {
    "plain": lambda module: module.state_dict(),
    "DataParallel": lambda module: prefixed("module.", module),
    "a checkpoint": lambda module: {
        "state_dict": module.state_dict(),
        "epoch": 3,
        "model_ema": None,
        "args": argparse.Namespace(lr=0.1),
    },
    "Lightning with a weighted loss": lambda module: {
        "state_dict": prefixed("model.", module) | {"criterion.weight": torch.ones(3)}
    },
    "AveragedModel": lambda module: AveragedModel(module).state_dict(),
    "timm's average": lambda module: {
        "state_dict": resnet(1).state_dict(),
        "state_dict_ema": module.state_dict(),
    },
    "torchvision's average": lambda module: {
        "model": resnet(1).state_dict(),
        "model_ema": AveragedModel(module).state_dict(),
    },
    "an average inside Lightning": lambda module: {
        "state_dict": prefixed("net.", resnet(1)) | prefixed("ema_net.module.", module)
    },
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_state_dict_runs_as_its_architecture_and_keeps_its_form(load, tmp_path, files, wrapping):
    module = resnet()
    contents = WRAPPINGS[wrapping](module)
    model = load(contents)
    assert_allclose(model.logits(files), logits(module, files), atol=1e-5)
    reopened = reopen_model(json.loads(json.dumps(model.record)))
    assert_allclose(reopened.logits(files), model.logits(files))

    model.save(negated(model), tmp_path / "out.pth")
    saved = torch.load(tmp_path / "out.pth", weights_only=False)
    assert saved.keys() == contents.keys()
    assert_allclose(load(saved).logits(files), -logits(module, files), atol=1e-5)


def test_named_weights_bring_their_preprocessing(load, files):
    module = resnet()
    model = load(module.state_dict(), "test_resnet.r160_in1k", None)
    assert_allclose(model.logits(files), logits(module, files, module.pretrained_cfg), atol=1e-5)


@pytest.mark.parametrize("is_stored_run", [False, True])
def test_both_copies_in_an_export_are_the_repaired_model(load, tmp_path, files, is_stored_run):
    """A run that was stored before averages were read keeps the plain weights that it had."""
    plain, averaged = resnet(0), resnet(1)
    contents = {"state_dict": plain.state_dict(), "state_dict_ema": averaged.state_dict()}
    record = load(contents, exact=not is_stored_run).record
    if is_stored_run:
        del record["exact"]
    model = reopen_model(record)
    audited = logits(plain if is_stored_run else averaged, files)
    assert_allclose(model.logits(files), audited, atol=1e-5)

    model.save(negated(model), tmp_path / "out.pth.tar")
    for use_ema in (True, False):
        exported = resnet(2)
        timm.models.load_checkpoint(exported, str(tmp_path / "out.pth.tar"), use_ema=use_ema)
        assert_allclose(logits(exported, files), -audited, atol=1e-5)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet"])
def test_the_order_of_the_keys_does_not_matter(tmp_path, files, name):
    module = timm.create_model(name, num_classes=3)
    save_file(module.state_dict(), tmp_path / "weights.safetensors")
    model = load_model(
        tmp_path / "weights.safetensors",
        classes=CLASSES,
        model_classes=OUTPUTS,
        architecture=name,
        transform=tiny.PLAIN,
    )
    assert_allclose(model.logits(files), logits(module, files), atol=1e-5)


def grey_shufflenet():
    module = models.shufflenet_v2_x0_5(num_classes=3)
    module.conv1[0] = nn.Conv2d(1, 24, 3, 2, 1, bias=False)
    return module


def inception_with_a_new_head():
    module = models.inception_v3(transform_input=True, init_weights=False)
    module.fc = nn.Linear(2048, 3)
    return module


def googlenet(**options):
    return models.googlenet(num_classes=3, init_weights=False, **options)


def with_head(module, name, head):
    setattr(module, name, head)
    return module


GREY = {"channels": "L", "mean": 0.5}
ORDINARY = {
    "a ViT at another size": (
        lambda: timm.create_model("test_vit", num_classes=3, img_size=(32, 64)),
        "test_vit",
        {"size": [32, 64]},
    ),
    "one channel in timm": (lambda: resnet(in_chans=1), "test_resnet", GREY),
    "one channel in torchvision": (grey_shufflenet, "shufflenet_v2_x0_5", GREY),
    "GoogLeNet as pretrained": (
        lambda: googlenet(aux_logits=False, transform_input=True),
        "torchvision:googlenet",
        {},
    ),
    "GoogLeNet from scratch": (googlenet, "torchvision:googlenet+scratch", {}),
    "Inception with only fc replaced": (inception_with_a_new_head, "inception_v3", {"size": 80}),
    "MNASNet": (lambda: models.mnasnet0_5(num_classes=3), "torchvision:mnasnet0_5", {}),
    "a Linear for a Sequential": (
        lambda: with_head(models.mnasnet0_5(), "classifier", nn.Linear(1280, 3)),
        "torchvision:mnasnet0_5",
        {},
    ),
    "dropout before the last layer": (
        lambda: with_head(resnet(), "fc", nn.Sequential(nn.Dropout(), nn.Linear(96, 3))),
        "test_resnet+dropout",
        {},
    ),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_variants_are_built_exactly_and_written_back(load, tmp_path, files, case):
    make, architecture, preprocessing = ORDINARY[case]
    torch.manual_seed(0)
    module = make().eval()
    settings = tiny.PLAIN | preprocessing
    files = files[:6]
    settle(module, files, settings)
    theirs = logits(module, files, settings)
    assert np.ptp(theirs, axis=0).max() > 0.05

    model = load(module.state_dict(), architecture, settings)
    assert_allclose(model.logits(files), theirs, rtol=1e-3, atol=5e-3)
    model.with_weights({}).save(negated(model), tmp_path / "out.pth")
    module.load_state_dict(torch.load(tmp_path / "out.pth"))
    assert_allclose(logits(module, files, settings), -theirs, atol=1e-5)


def test_what_timm_trained_with_is_built_too(load, files):
    module = resnet(global_pool="max")
    arguments = argparse.Namespace(model="test_resnet.r160_in1k", gp="max", model_kwargs={})
    contents = {"state_dict": module.state_dict(), "args": arguments}
    settings = tiny.PLAIN | {"size": 96}
    theirs = logits(module, files, settings)
    averaging = load(module.state_dict(), transform=settings).logits(files)
    assert_allclose(load(contents, transform=settings).logits(files), theirs, atol=1e-5)
    assert np.abs(averaging - theirs).max() > 0.01

    arguments.model = "resnet18"
    with pytest.raises(InputError, match="says that they are of resnet18"):
        load(contents)


def test_weights_that_only_nearly_fit_are_refused_with_the_way_out(load):
    module = resnet()
    own = prefixed("model.", module)
    with_tanh = with_head(copy.deepcopy(module), "fc", nn.Sequential(nn.Tanh(), module.fc))
    no_bias = {key: value for key, value in own.items() if key != "model.fc.bias"}
    for contents, reason in [
        (with_tanh.state_dict(), r"test_resnet\+dropout"),
        (own | {"temperature": torch.ones(1)}, "they add 'temperature'"),
        (own | {"model.fc.lora_A": torch.ones(2, 96)}, "they add 'model.fc.lora_A'"),
        (own | prefixed("teacher.", module), "several such models"),
        (own | {"model.conv1.0.weight": torch.ones(8, 3, 5, 5)}, "the shape of 'conv1.0.weight'"),
        (no_bias, "they lack 'fc.bias'"),
    ]:
        with pytest.raises(InputError, match=rf"{reason}.*unspur\.find\(DATA, OUT, model=module"):
            load(contents)


def test_what_a_file_of_weights_must_be_told(load):
    weights = models.shufflenet_v2_x0_5(num_classes=3).state_dict()
    for architecture, message in [
        (None, "--architecture"),
        ("no_such_net", "Neither timm nor torchvision"),
        ("timm:test_resnet", "not those of timm:test_resnet: they lack"),
        ("shufflenet_v2_x0_5", """--preprocess '{"size": 224, "resize": 256"""),
    ]:
        with pytest.raises(InputError, match=message):
            load(weights, architecture, None)
    with pytest.raises(InputError, match=r"googlenet\.DEFAULT.*googlenet\+scratch"):
        load(googlenet().state_dict(), "googlenet")
