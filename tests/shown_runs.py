"""Fixtures for the page and the report: a small run of each kind, with awkward names in it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from tiny import tiny_encoder
from tiny_models import save_timm

import unspur

WORDS = ["grass", "sky", "ruler", "stripes", "sand", "wall", "snow", "logo", "wood", "fog"]
CLASSES = ["<img src=x onerror=alert(1)>", "plain"]


def draw(folder, name, count, seed, exceptions=8):
    """Red and blue squares, mostly on light and on dark ground, in files that name a patient."""
    rng, rows = np.random.default_rng(seed), []
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Patient Lovelace"
    for number in range(count):
        label, light = number % 2, (number + (number < exceptions)) % 2
        image = Image.fromarray(rng.integers(60, size=(40, 48, 3), dtype=np.uint8) + 150 * light)
        left, top = rng.integers(20, size=2).tolist()
        image.paste(("red", "blue")[label], (left, top, left + 20, top + 20))
        image.save(folder / f"lovelace-{name}-{number}.jpg", exif=exif, comment="Lovelace")
        group = ("truly dark", "truly light")[light]
        rows.append((f"lovelace-{name}-{number}.jpg", CLASSES[label], group, "ab"[light], light))
    table = pd.DataFrame(rows, columns=["path", "label", "group", "site", "light"])
    table.drop(columns="light").to_csv(folder / f"{name}.csv", index=False)
    # The black box looks at the ground alone.
    return pd.DataFrame({"path": table.path, CLASSES[0]: 0.0, CLASSES[1]: 4.0 * table.light - 2})


def draw_many(folder, classes=14):
    """Many classes, each image one of three frames of a scene. The last class is the brightest."""
    rng, rows = np.random.default_rng(0), []
    for label, scene, frame in np.ndindex(classes, 4, 3):
        level = 200 - 10 * scene if label == classes - 1 else 30 + 10 * scene
        pixels = rng.integers(level, level + 20, size=(32, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / (path := f"many-{label}-{scene}-{frame}.png"))
        rows.append((path, f"sign {label:02}", f"{label}-{scene}"))
    pd.DataFrame(rows, columns=["path", "label", "unit"]).to_csv(folder / "many.csv", index=False)
    return folder / "many.csv"


@pytest.fixture(scope="package")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    outputs = pd.concat([draw(folder, "train", 48, 0), draw(folder, "val", 20, 1, exceptions=10)])
    outputs.to_csv(folder / "outputs.csv", index=False)
    return folder


@pytest.fixture(scope="package")
def make(data, tmp_path_factory):
    """``make(kind, out)`` gives a fresh copy of a run that is made once."""
    root = tmp_path_factory.mktemp("runs")
    options = {"encoder": tiny_encoder(root / "encoder"), "vocabulary": WORDS}

    def build(kind):
        table, out = data / "train.csv", root / kind
        if kind == "table":
            return unspur.find(table, out, predictions=data / "outputs.csv", val="none", **options)
        if kind == "perfect table":
            rows = pd.concat([pd.read_csv(table), pd.read_csv(data / "val.csv")])
            outputs = root / "perfect.csv"
            (4 * pd.get_dummies(rows.set_index("path").label) - 2).to_csv(outputs)
            return unspur.find(table, out, predictions=outputs, val="none", **options)
        if kind == "model":
            model = save_timm(root / "timm", CLASSES)
            return unspur.find(table, out, model=model, trust_outputs=True, val="none", **options)
        if kind == "many classes":
            many = draw_many(tmp_path_factory.mktemp("many"))
            return unspur.find(many, out, unit="unit", **options)
        if kind == "with val":
            return unspur.find(table, out, predictions=data / "outputs.csv", **options)
        if kind == "concepts":
            return unspur.train(table, out, kind=kind, **options)
        if kind == "prototypes":
            backbone = tiny_backbone(root / "backbone")
            return unspur.train(table, out, kind=kind, backbone=backbone, epochs=30, **options)
        labels = pd.read_csv(table).label
        vectors = np.random.default_rng(0).normal(size=(len(labels), 32))
        vectors[:, 0] += 3 * (labels == "plain")
        return unspur.find(pd.DataFrame({"label": labels}), out, embeddings=vectors, **options)

    def make(kind, out):
        if not (root / kind).exists():
            build(kind)
        return unspur.Run(shutil.copytree(root / kind, out))

    return make


def tiny_backbone(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
    config = transformers.Dinov2Config(**size, image_size=32)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="package")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run(request, make, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(cache))
    return make(getattr(request, "param", "table"), tmp_path / "run")
