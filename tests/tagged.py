"""Small pictures of stripes with a tag that has no name, and models that do or do not use it."""

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = ["across", "down"]
TAG = 110 + 100 * np.sign(np.random.default_rng(0).normal(size=(6, 6, 3)))


def draw(label, has_tag, rng):
    """Faint stripes in the middle give the class. The tag lies in the top left corner."""
    pixels = rng.normal(110, 12, (32, 32, 3))
    stripes = 28 * (np.arange(16) // 2 % 2 - 0.5) * np.ones((16, 1))
    pixels[12:28, 12:28] += (stripes if label else stripes.T)[..., None]
    if has_tag:
        pixels[1:7, 1:7] = TAG
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_tagged(folder, name="train", size=240, exceptions=0.05, seed=0, share=1.0):
    """``NAME.csv`` and its images. A ``share`` of ``down`` has the tag, but for the exceptions."""
    rng, rows = np.random.default_rng([seed, size, len(name)]), []
    (folder / name).mkdir(parents=True)
    for number in range(size):
        label = number % 2
        has_tag = bool(label ^ (number < exceptions * size)) and number % 20 < 20 * share
        draw(label, has_tag, rng).save(folder / (path := f"{name}/{number}.png"))
        rows.append((path, CLASSES[label], "tag" if has_tag else "clean"))
    table = pd.DataFrame(rows, columns=["path", "label", "group"])
    table.to_csv(folder / f"{name}.csv", index=False)
    return table


def _cues(pictures):
    x = np.stack([np.asarray(picture.resize((32, 32)), float) for picture in pictures])
    tag = np.abs(x[:, 1:7, 1:7] - TAG).mean(axis=(1, 2, 3)) < 50
    middle = x[:, 12:28, 12:28].mean(axis=3)
    return tag, middle.mean(axis=1).std(axis=1) - middle.mean(axis=2).std(axis=1)


def by_the_tag(pictures):
    return np.c_[np.zeros(len(pictures)), 8.0 * _cues(pictures)[0] - 4]


def by_the_stripes(pictures):
    return np.c_[np.zeros(len(pictures)), _cues(pictures)[1]]


def as_tensor(picture):
    import torch

    return torch.tensor(np.asarray(picture.resize((32, 32)))).permute(2, 0, 1) / 64 - 2


def trained_network(folder, table, steps=30):
    """A small network trained on ``table``, by default for just long enough to learn the tag."""
    import torch
    from torch import nn

    x = torch.stack([as_tensor(Image.open(folder / path)) for path in table.path])
    y = torch.tensor((table.label == CLASSES[1]).to_numpy(int))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(
            *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(2)),
            *(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, 2)),
        )
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for rows in torch.randint(len(x), (steps, 32)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
            optimiser.step()
    return network.eval()


def tag_pattern(run):
    """The listed pattern that lies in the tag's corner, as a person would pick it by its card."""
    findings = run.findings
    for name in dict.fromkeys("; ".join([*findings.concept, *findings.also]).split("; ")):
        place = run.concepts.named(name).usual_place() if name.startswith("pattern:") else None
        if place is not None and place[0, 0] == 1:
            return name
    raise AssertionError(f"No pattern is the tag:\n{findings}")
