"""Saliency, and training a copy."""

import numpy as np
import pytest
import timm
import tiny_models as tiny
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import load_model as load_into
from tiny_models import CLASSES, OUTPUTS
from torch import nn
from torchvision import transforms

from unspur import InputError
from unspur.encode import hardware
from unspur.models import saliency
from unspur.models.loading import load_model
from unspur.models.network import Layer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IN_DATA_ORDER = [OUTPUTS.index(name) for name in CLASSES]
NAMED = {"classes": CLASSES, "model_classes": OUTPUTS}


@pytest.fixture(autouse=True)
def single_precision(monkeypatch):
    monkeypatch.setattr(hardware, "fast_dtype", lambda: torch.float32)


def plain(size, **more):
    return {"size": size, "mean": 0, "std": 1, **more}


@pytest.mark.parametrize(
    ("name", "options", "size", "layer"),
    [
        ("resnet10t", {}, 160, "layer4"),
        ("resnet10t", {}, 64, "layer3"),
        ("resnet10t", {}, [160, 224], "layer4"),
        ("test_convnext", {}, 160, "norm_pre"),
        ("test_vit", {"img_size": 64}, 64, "blocks.4"),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 6, "depths": (1,) * 4}, 224, "norm"),
    ],
)
def test_grad_cam_reads_the_last_stage_or_the_last_block_but_one(name, options, size, layer):
    module = timm.create_model(name, num_classes=3, **options).eval()
    assert load_model(module, transform=plain(size), **NAMED).network.anatomy.saliency == layer


def test_features_and_logits_share_one_pass_and_the_cache(tmp_path, files):
    model, calls = load_model(tiny.save_timm(tmp_path / "timm"), classes=CLASSES), []
    model.network.module.register_forward_hook(lambda _, x, __: calls.append(len(x[0])))
    logits = model.logits([*files, str(tmp_path / "absent.png")], fast=True)
    assert_allclose(model.layer(model.features(files, fast=True)), logits[:-1], atol=1e-6)
    assert sum(calls) == len(files)
    assert np.isnan(logits[-1]).all()
    pictures = [Image.open(file) for file in files]
    assert_allclose(model.picture_logits(pictures), logits[:-1], atol=1e-5)


CROPPING = transforms.Compose(
    [transforms.Resize(45), transforms.CenterCrop(36), transforms.ToTensor()]
)


@pytest.mark.parametrize(
    "transform", [plain(36, resize=45), CROPPING, lambda picture: CROPPING(picture) * 2 - 1]
)
def test_the_box_is_what_a_centre_crop_leaves(files, transform):
    model = load_model(tiny.module(), transform=transform, **NAMED)
    assert_allclose(
        model._runner.box(Image.open(files[0])), [12 / 60, 4 / 45, 48 / 60, 40 / 45], atol=0.01
    )


def redness():
    """Scores the first class by its reddest cell, and the second by its bluest."""
    colours, head = nn.Conv2d(3, 2, 4, 4, bias=False), nn.Linear(2, 2, bias=False)
    colours.weight.data[:] = torch.tensor([[1.0, -1, -1], [-1, -1, 1]])[..., None, None] / 16
    head.weight.data[:] = 20 * torch.eye(2)
    return nn.Sequential(
        colours, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head
    ).eval()


def peak(heat):
    """Where a map is hottest: fractions across and down."""
    down, across = np.nonzero(heat > 0.8)
    return (across.mean() + 0.5) / heat.shape[1], (down.mean() + 0.5) / heat.shape[0]


@pytest.fixture
def two_squares():
    picture = Image.new("RGB", (128, 64), "grey")
    picture.paste("red", (36, 4, 52, 20))
    picture.paste("blue", (76, 44, 92, 60))
    return picture


@pytest.mark.parametrize("kind", ["module", "onnx", "function"])
def test_saliency_lies_on_the_evidence_though_the_model_crops(tmp_path, two_squares, kind):
    source, transform = redness(), plain(32, resize=32)
    if kind == "onnx":
        source = tiny.save_onnx(tmp_path / "m.onnx", source, labels=None, preprocessing=None)
    elif kind == "function":
        source = lambda batch: redness()(torch.tensor(np.stack(batch)))  # noqa: E731
    model = load_model(
        source, classes=["blue", "red"], model_classes=["red", "blue"], transform=transform
    )
    blue, red = (model.saliency(two_squares, index) for index in (0, 1))
    assert_allclose([peak(red), peak(blue)], [(44 / 128, 12 / 64), (84 / 128, 52 / 64)], atol=0.1)
    assert red.max() == 1 and red.min() == 0 and not red[:, :6].any()
    if kind != "function":
        swapped = model.saliency(two_squares, 0, layer=Layer(model.layer.weight[::-1], None))
        assert_allclose(swapped, red, atol=1e-4)


def test_saliency_of_a_transformer_is_taken_before_its_last_block(two_squares):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=4, num_attention_heads=2, **sizes)
    module = transformers.ViTForImageClassification(config).eval()
    model = load_model(module, classes=["a", "b"], model_classes=["b", "a"], transform=plain(32))
    pixels = torch.tensor(model.network.prepare(two_squares))[None]
    output = module(pixels, output_hidden_states=True)
    tokens = output.hidden_states[-2]
    [gradient] = torch.autograd.grad(output.logits[0, 1] - output.logits[0, 0], tokens)
    evidence = (tokens[0, 1:] - tokens[0, 1:].mean(0)) @ gradient[0, 1:].mean(0)
    expected = saliency.over_picture(evidence.detach().reshape(4, 4).numpy(), (0, 0, 1, 1))
    assert_allclose(model.saliency(two_squares, 0), expected, atol=1e-3)
    assert expected.max() == 1


@pytest.mark.parametrize("kind", ["transformers", "timm", "state dict", "module"])
def test_a_trained_copy_predicts_by_its_own_weights_and_saves_in_its_format(tmp_path, files, kind):
    out, options = tmp_path / "out", dict(NAMED)
    if kind == "state dict":
        source, out = tmp_path / "in.pt", tmp_path / "out.pt"
        torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), source)
        options |= {"architecture": "test_resnet", "transform": tiny.PLAIN}
    elif kind == "module":
        source, options["transform"] = tiny.module(ending=nn.Softmax(1)), tiny.pixels
    else:
        source = tiny.save(kind, tmp_path)
    model = load_model(source, **options)
    before, copy = model.logits(files), model.trainable()
    prepared = [copy.prepare(Image.open(file)) for file in files]
    assert_allclose(copy.logits(prepared).detach().cpu(), before, atol=0.01)
    copy.logits(copy.stack(prepared)).square().mean().backward()
    torch.optim.Adam(copy.module.parameters(), 0.02).step()
    trained = model.with_weights(
        {key: w.cpu().numpy() for key, w in copy.module.state_dict().items()}
    )
    after = trained.logits(files)
    assert_allclose(after, copy.logits(prepared).detach().cpu(), atol=0.01)
    assert np.abs(after - before).max() > 0.05
    assert_array_equal(model.logits(files), before)

    trained.save(None, out)
    if kind == "module":
        load_into(source, out)
    if kind in ("transformers", "timm"):
        assert tiny.tensors(out).keys() == tiny.tensors(source).keys()
        saved = tiny.native_logits(kind, out, files)[:, IN_DATA_ORDER]
    else:
        saved = load_model(source if kind == "module" else out, **options).logits(files)
    assert_allclose(saved, after, atol=1e-4)


def test_what_cannot_be_trained_says_so(tmp_path):
    with pytest.raises(InputError, match="graph was exported from"):
        load_model(tiny.save_onnx(tmp_path / "m.onnx"), classes=CLASSES).trainable()
    with pytest.raises(InputError, match="not for this model"):
        load_model(tiny.module(), transform=tiny.pixels, **NAMED).with_weights({"no": np.ones(1)})
