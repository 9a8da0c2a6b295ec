"""Modules that keep caches, are compiled, or have inner tensors that look like feature maps."""

import numpy as np
import pytest
import timm
import tiny_models as tiny
import torch
import transformers
from numpy.testing import assert_allclose
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import CLASSES, OUTPUTS
from torch import nn
from torchvision import models

from unspur import InputError
from unspur.models.checkpoints import resume, save_checkpoint
from unspur.models.loading import load_model, reopen_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
IN_DATA_ORDER = [OUTPUTS.index(name) for name in CLASSES]


def load(module, size=32):
    settings = tiny.PLAIN | {"size": size}
    return load_model(module, classes=CLASSES, model_classes=OUTPUTS, transform=settings)


@torch.no_grad()
def logits(module, files):
    pixels = torch.stack([tiny.pixels(Image.open(file)) for file in files])
    return module(pixels)[:, IN_DATA_ORDER].numpy()


def tiny_vit():
    torch.manual_seed(0)
    sizes = {"embed_dims": (8, 8), "depths": (1, 1), "num_heads": (1, 1), "window_sizes": (4, 4)}
    return timm.create_model("tiny_vit_5m_224", num_classes=3, **sizes).eval()


def test_new_weights_do_not_meet_cached_attention_biases(files):
    module = tiny_vit()
    before = logits(module, files)  # this fills the cache
    model = load(module)
    assert_allclose(model.logits(files), before, atol=1e-5)

    new = {
        name: 5 * torch.randn_like(value)
        for name, value in module.state_dict().items()
        if "attention_biases" in name or "attn.proj.weight" in name
    }
    fresh = tiny_vit()
    fresh.load_state_dict(new, strict=False)
    assert_allclose(model.with_weights(new).logits(files), logits(fresh, files), atol=1e-5)
    assert np.abs(logits(fresh, files) - before).max() > 1e-3


def test_a_module_that_keeps_a_computed_weight_can_be_copied(files):
    module = tiny.module()
    nn.utils.weight_norm(module[0])
    model = load(module)
    assert_allclose(model.logits(files), logits(module, files), atol=1e-5)


def test_a_table_of_positions_is_not_a_feature_map():
    sizes = {"embed_dim": 8, "num_heads": [2, 2], "depths": [1, 1], "window_size": 8}
    config = transformers.Swinv2Config(image_size=64, num_labels=3, **sizes)
    model = load(transformers.Swinv2ForImageClassification(config), 64)
    assert model.network.anatomy.saliency == "swinv2"


def test_an_attention_matrix_is_not_a_feature_map():
    sizes = {"dims": (24, 24, 40, 40), "depths": (1, 1, 1, 1), "heads": (4, 4, 4, 4)}
    model = load(timm.create_model("edgenext_xx_small", num_classes=3, **sizes), 128)
    assert model.network.anatomy.saliency == "norm_pre"


class HandWritten(nn.Module):
    """Its `view` works channels last on one picture alone, and its `squeeze` drops that batch."""

    def __init__(self):
        super().__init__()
        self.body = nn.Conv2d(3, 4, 8, 8)
        self.head = nn.Linear(4, 3)

    def forward(self, pixels):
        maps = self.body(pixels)
        pooled = maps.view(-1, 16).mean(1).view(len(pixels), 4, 1)
        return self.head(pooled.squeeze())

    def train(self, mode=True):
        super().train(mode)


def test_a_hand_written_forward_runs(files):
    module = HandWritten()
    model = load(module)
    assert_allclose(model.logits(files), logits(module, files), atol=1e-5)
    assert_allclose(model.layer(model.features(files[:1])), logits(module, files)[:1], atol=1e-5)


def exported(module):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    return torch.export.export(module, (torch.zeros(2, 3, 32, 32),), dynamic_shapes=shapes).module()


def half_scripted(module):
    return nn.Sequential(torch.jit.script(module[:-1]), module[-1])


@pytest.mark.parametrize("compile_", ["script", "export", "a scripted body"])
def test_a_compiled_module_runs(files, compile_):
    if compile_ != "export" and not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    if compile_ == "script":
        compiled = torch.jit.script(tiny.module().train())
    else:
        compiled = (exported if compile_ == "export" else half_scripted)(tiny.module())
    model = load(compiled)
    assert_allclose(model.logits(files), logits(tiny.module(), files), atol=1e-5)
    assert (model.layer is not None) == (compile_ == "a scripted body")


def test_an_adapter_is_not_ignored_but_a_stored_run_opens(tmp_path, files):
    folder = tiny.save_transformers(tmp_path / "vit")
    record = load_model(folder, classes=CLASSES).record
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(InputError, match="merge_and_unload"):
        load_model(folder, classes=CLASSES)
    assert reopen_model(record).layer is not None


def test_a_timm_folders_unused_weights_are_not_ignored(tmp_path):
    weights = tiny.save_timm(tmp_path / "timm") / "model.safetensors"
    save_file(load_file(weights) | {"fc.lora_A": torch.ones(2, 96)}, tmp_path / "new")
    (tmp_path / "new").replace(weights)
    with pytest.raises(InputError, match=r"weights for 'fc\.lora_A'"):
        load_model(weights.parent, classes=CLASSES)


def test_training_resumes_from_a_whole_checkpoint_and_starts_again_from_a_cut_one(tmp_path):
    module = models.mnasnet0_5(num_classes=3)
    optimiser = torch.optim.AdamW(module.parameters())
    file = tmp_path / "checkpoint.safetensors"
    save_checkpoint(file, module, optimiser, 25)
    assert resume(file, module, optimiser) == 25
    for size in (file.stat().st_size // 2, 20, 0):
        file.write_bytes(file.read_bytes()[:size])
        assert resume(file, module, optimiser) == 0
