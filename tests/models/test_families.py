"""One small model of each family through find, both repairs, and export. Run with ``-m families``.

Each export is loaded by its own library, with no code of unspur's, and must answer as `predict`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import tiny_models as tiny
import torch
import torchvision
import transformers
from PIL import Image
from scipy.special import softmax
from squares import CLASSES
from torch import nn

import unspur

pytestmark = [pytest.mark.families, pytest.mark.filterwarnings("ignore")]
SIDE = 64
ONE_BLOCK_EACH = (1, 1, 1, 1)
NARROW = (8, 16, 16, 16)

TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_nfnet": {},
    "test_vit": {"img_size": SIDE},
    "swin_tiny_patch4_window7_224": {
        "img_size": SIDE,
        "window_size": 4,
        "embed_dim": 6,
        "depths": (2, 1, 1, 1),
    },
    "tiny_vit_5m_224": {"embed_dims": NARROW, "depths": ONE_BLOCK_EACH, "num_heads": (1,) * 4},
    "levit_128s": {"img_size": SIDE, "depth": (1, 1, 1)},
    "efficientformerv2_s0": {"img_size": SIDE},
    "edgenext_xx_small": {"depths": ONE_BLOCK_EACH},
}
TORCHVISION = ["mnasnet0_5", "shufflenet_v2_x0_5", "mobilenet_v3_small", "squeezenet1_1"]
BLOCKS = {
    "hidden_size": 16,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": SIDE,
    "patch_size": 16,
}
TRANSFORMERS = {
    "vit": BLOCKS,
    "beit": BLOCKS | {"use_relative_position_bias": True},
    "dinov2": BLOCKS,
    "swinv2": {
        "image_size": SIDE,
        "embed_dim": 8,
        "depths": [2, 1],
        "num_heads": [2, 2],
        "window_size": 8,
    },
    "resnet": {"embedding_size": 8, "hidden_sizes": NARROW, "depths": ONE_BLOCK_EACH},
    "convnextv2": {"hidden_sizes": NARROW, "depths": ONE_BLOCK_EACH},
    "segformer": {"hidden_sizes": NARROW, "depths": ONE_BLOCK_EACH, "num_attention_heads": [1] * 4},
    "levit": {
        "image_size": SIDE,
        "depths": [1, 1, 1],
        "architectures": ["LevitForImageClassification"],
    },
}
# These average two heads, or end with a ReLU.
NO_LAST_LAYER = {"timm levit_128s", "timm efficientformerv2_s0", "torchvision squeezenet1_1"}


@dataclass(frozen=True)
class Saved:
    options: dict
    """For `unspur.find`."""
    logits: Callable[[Path, list[Path]], np.ndarray]
    """Of an export, on files."""
    suffix: str = ""


def pixels(files):
    pictures = [Image.open(file).resize((SIDE, SIDE), Image.BILINEAR) for file in files]
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


def read(table):
    rows = pd.read_csv(table)
    return [Path("data", path) for path in rows.path], rows.label.map(CLASSES.index).to_numpy()


def train_briefly(module):
    files, labels = read("data/train.csv")
    inputs = pixels(files)
    optimiser = torch.optim.Adam(module.train().parameters(), 1e-3)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0
    for _ in range(4):
        output = module(inputs)
        optimiser.zero_grad()
        logits = getattr(output, "logits", output)
        nn.functional.cross_entropy(logits, torch.tensor(labels)).backward()
        optimiser.step()
    module(inputs)  # the batch statistics of the final weights
    return module.eval()


def save_timm(name):
    module = train_briefly(timm.create_model(name, num_classes=2, **TIMM[name]))
    preprocessing = {
        "input_size": (3, SIDE, SIDE),
        "crop_pct": 1.0,
        "mean": [0.5] * 3,
        "std": [0.5] * 3,
    }
    module.pretrained_cfg = module.pretrained_cfg | preprocessing
    timm.models.save_for_hf(module, "model", {"label_names": CLASSES}, TIMM[name], True)
    return Saved({"model": "model"}, lambda path, files: tiny.native_logits("timm", path, files))


def save_torchvision(name):
    module = train_briefly(torchvision.models.get_model(name, num_classes=2))
    torch.save(module.state_dict(), "model.pth")

    def logits(path, files):
        fresh = torchvision.models.get_model(name, num_classes=2).eval()
        fresh.load_state_dict(torch.load(path))
        return fresh(pixels(files)).detach().numpy()

    options = {
        "model": "model.pth",
        "architecture": f"torchvision:{name}",
        "model_classes": CLASSES,
        "transform": {"size": SIDE, "mean": 0.5, "std": 0.5},
    }
    return Saved(options, logits, ".pth")


def save_transformers(name):
    labels = dict(enumerate(CLASSES))
    config = transformers.AutoConfig.for_model(name, id2label=labels, **TRANSFORMERS[name])
    module = transformers.AutoModelForImageClassification.from_config(config)
    train_briefly(module).save_pretrained("model")
    transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE}).save_pretrained("model")
    return Saved(
        {"model": "model"}, lambda path, files: tiny.native_logits("transformers", path, files)
    )


SAVERS = {"timm": save_timm, "torchvision": save_torchvision, "transformers": save_transformers}
FAMILIES = [
    *(f"timm {name}" for name in TIMM),
    *(f"torchvision {name}" for name in TORCHVISION),
    *(f"transformers {name}" for name in TRANSFORMERS),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_exported_is_what_was_repaired(find, family):
    torch.manual_seed(0)
    library, name = family.split()
    saved = SAVERS[library](name)
    files, _ = read("data/test.csv")
    run = find(trust_outputs=True, **saved.options)

    def assert_agrees(path):
        theirs = softmax(saved.logits(path, files), axis=1)
        ours = run.predict("data/test.csv")[CLASSES].to_numpy()
        np.testing.assert_allclose(theirs, ours, atol=1e-3)
        return ours

    before = assert_agrees(Path(saved.options["model"]))
    picture = Image.open(files[0])
    assert np.isfinite(run.classifier(None).saliency(picture, 0)).all()
    run.mark("column:site")
    for method, options in {"last-layer": {}, "fine-tune": {"epochs": 3}}.items():
        if method == "last-layer" and family in NO_LAST_LAYER:
            with pytest.raises(unspur.InputError, match="does not end in a linear layer"):
                run.fix(method)
            continue
        run.fix(method, **options)
        after = assert_agrees(run.export(f"{method}{saved.suffix}"))
        assert np.abs(after - before).max() > 0.01
    assert run.export("repaired.onnx").is_file()  # export itself compares it with `predict`
