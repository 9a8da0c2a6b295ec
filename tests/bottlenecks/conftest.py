import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from tiny import tiny_encoder

from unspur.bottleneck.prototypes import PIPNet, train_prototypes


def planted_grids(n, agreement, seed):
    """4 by 4 grids: one noisy cell shows the class, and the rest a clear background."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    background = np.where(rng.random(n) < agreement, y, 1 - y)
    x = np.repeat(np.eye(16)[2 + background][:, None], 16, axis=1)
    part = np.where(rng.random(n) < 0.85, y, 1 - y)
    x[np.arange(n), rng.integers(16, size=n)] = np.eye(16)[part]
    return (x + 0.05 * rng.normal(size=x.shape)).reshape(n, 4, 4, 16).astype("f4"), y


@pytest.fixture(scope="session")
def planted():
    """A trained PIP-Net, its data, data with the shortcut reversed, and the background's mask."""
    x, y = planted_grids(400, 0.96, 0)
    model = PIPNet(2, 16, 4, prototypes=40)
    train_prototypes(model, x, y, epochs=20)
    background = model.vectors.detach().argmax(1).numpy() >= 2
    return model, (x, y), planted_grids(200, 0.0, 1), background


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    import timm
    import transformers

    root = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.Dinov2WithRegistersConfig(**size, image_size=32)
    transformers.AutoModel.from_config(config).save_pretrained(root / "vit")
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(root / "vit")
    shape = {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16)}
    network = timm.create_model("convnext_atto", **shape)
    network.pretrained_cfg["input_size"] = (3, 64, 64)
    timm.models.save_for_hf(network, root / "convnext", model_args=shape, safe_serialization=True)
    return root


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Red and blue squares on noise, with a column that nearly gives the class away."""
    root, rng = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    rows = []
    for number in range(40):
        label = ("red", "blue")[number % 2]
        image = Image.fromarray(rng.integers(90, 160, (40, 48, 3), np.uint8))
        left, top = rng.integers(20, size=2).tolist()
        image.paste(label, (left, top, left + 20, top + 20))
        image.save(root / f"{number}.png")
        rows.append((f"{number}.png", label, "ab"[(number + (number < 6)) % 2]))
    pd.DataFrame(rows, columns=["path", "label", "site"]).to_csv(root / "all.csv", index=False)
    return root / "all.csv"


@pytest.fixture(scope="session")
def own_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(own_cache, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(own_cache))
