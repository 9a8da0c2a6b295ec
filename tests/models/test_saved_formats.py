"""Models as their libraries really write them give those libraries' own logits."""

import json

import onnx
import pytest
import timm
import tiny_models as tiny
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from tiny_models import CLASSES, OUTPUTS
from torch import nn
from torchvision import transforms

from unspur import InputError
from unspur.models.loading import load_model
from unspur.models.network import Layer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IN_DATA_ORDER = [OUTPUTS.index(name) for name in CLASSES]


@torch.no_grad()
def expected(module, transform, files):
    pixels = torch.stack([transform(Image.open(file)) for file in files])
    return module.eval()(pixels)[:, IN_DATA_ORDER].numpy()


class Wrapped(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.module, self.before, self.after = tiny.module(), before, after

    def forward(self, x):
        return self.after(self.module(self.before(x)))


def export(module, example, file, **metadata):
    options = {"input_names": ["image"], "dynamic_axes": {"image": {0: "n"}}, "dynamo": False}
    torch.onnx.export(module.eval(), (example,), file, **options)
    model = onnx.load(file)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, file)
    return file


@pytest.mark.parametrize("transform", [{"size": 32}, tiny.PLAIN, tiny.pixels])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_graph_that_takes_bytes_gets_the_pictures_own(tmp_path, files, transform, channels_last):
    mean = torch.tensor(tiny.PLAIN["mean"])[:, None, None]
    order = (0, 3, 1, 2) if channels_last else (0, 1, 2, 3)
    module = Wrapped(lambda x: (x.permute(order).float() / 255 - mean) / 0.25)
    example = torch.zeros((2, 32, 32, 3) if channels_last else (2, 3, 32, 32), dtype=torch.uint8)
    path = export(module, example, tmp_path / "m.onnx")
    model = load_model(path, classes=CLASSES, model_classes=OUTPUTS, transform=transform)
    right = expected(tiny.module(), tiny.pixels, files)
    assert_allclose(model.logits(files), right, atol=1e-5)
    assert_allclose(model.logits(files, fast=True), right, atol=1e-5)


@pytest.mark.parametrize(
    "outputs",
    [
        lambda x: (x.argmax(1), x.softmax(1)),
        lambda x: (x.argmax(1, keepdim=True).float(), x),
        lambda x: (x.softmax(1).max(1).values, x.argmax(1), x),
        lambda x: x.argmax(1),
    ],
    ids=["label first", "label as a float", "confidence first", "label alone"],
)
def test_a_graphs_label_is_not_read_as_a_score(tmp_path, files, outputs):
    path = export(Wrapped(after=outputs), torch.zeros(2, 3, 32, 32), tmp_path / "m.onnx")
    model = load_model(path, classes=CLASSES, model_classes=OUTPUTS, transform=tiny.PLAIN)
    assert_allclose(model.logits(files), expected(tiny.module(), tiny.pixels, files), atol=1e-5)
    model.save(Layer(-model.layer.weight, -model.layer.bias), tmp_path / "out.onnx")
    saved = load_model(tmp_path / "out.onnx", classes=CLASSES)
    assert_allclose(saved.logits(files), -model.logits(files), atol=1e-5)


def test_ultralytics_metadata_gives_the_classes_and_no_normalisation(tmp_path, files):
    about = {"names": repr(dict(enumerate(OUTPUTS))), "imgsz": "[32, 32]", "task": "classify"}
    module, example = tiny.module(ending=nn.Softmax(1)), torch.zeros(2, 3, 32, 32)
    model = load_model(export(module, example, tmp_path / "m.onnx", **about), classes=CLASSES)
    theirs = transforms.Compose(
        [transforms.Resize(32), transforms.CenterCrop(32), transforms.ToTensor()]
    )
    assert_allclose(model.logits(files), expected(module[:-1], theirs, files), atol=1e-5)
    detector = export(module, example, tmp_path / "d.onnx", **about | {"task": "detect"})
    with pytest.raises(InputError, match="is a detect model"):
        load_model(detector, classes=CLASSES)


def save_convnext(folder):
    torch.manual_seed(0)
    config = transformers.ConvNextConfig(
        num_stages=2,
        hidden_sizes=[8, 8],
        depths=[1, 1],
        id2label=dict(enumerate(OUTPUTS)),
        initializer_range=0.3,
    )
    transformers.ConvNextForImageClassification(config).save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("case", ["nested beside a stale one", "unnamed"])
def test_the_processor_is_the_one_that_transformers_chooses(tmp_path, files, case):
    path = save_convnext(tmp_path / "convnext")
    settings = json.loads((path / "preprocessor_config.json").read_text())
    if case == "unnamed":
        del settings["image_processor_type"]
    else:
        nested = {"image_processor": settings | {"image_mean": [0.1] * 3, "crop_pct": 0.6}}
        (path / "processor_config.json").write_text(json.dumps(nested))
    (path / "preprocessor_config.json").write_text(json.dumps(settings))
    theirs = tiny.native_logits("transformers", path, files)[:, IN_DATA_ORDER]
    model = load_model(path, classes=CLASSES)
    assert_allclose(model.logits(files), theirs, atol=1e-5)
    assert model.network.resizing.difference(model.network.transform) < 1


def test_what_save_for_hf_writes_by_default_is_read_and_written_back(tmp_path, files):
    module = timm.create_model("test_resnet", num_classes=3)
    timm.models.save_for_hf(module, tmp_path / "timm", model_config={"label_names": OUTPUTS})
    model = load_model(tmp_path / "timm", classes=CLASSES)
    model.save(Layer(2 * model.layer.weight, 2 * model.layer.bias), tmp_path / "out")
    assert {f.name for f in (tmp_path / "out").iterdir()} == {
        f.name for f in (tmp_path / "timm").iterdir()
    }
    theirs = tiny.native_logits("timm", tmp_path / "out", files)[:, IN_DATA_ORDER]
    assert_allclose(2 * model.logits(files), theirs, atol=1e-5)
