"""Draw two tasks, train a black box on each, and write them in the format of tasks.py.

    python -m benchmarks.make_tasks FOLDER [--tasks NAME...]

``twill-ruler``: the black box knows more than the encoder. The classes are cloths whose faint ribs
rise to the left or to the right, and a ruler lies on most right-hand twills.

``leaf-ruler-wood``: two independent shortcuts. Most infected leaves lie beside a ruler, and most
healthy ones on wood.

Each black box is a small network, trained from scratch until it has memorised its training rows.
In the test rows, a shortcut says nothing of the class.
"""

import argparse
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from benchmarks.tasks import load_tasks, markdown
from unspur.data.images import open_image
from unspur.demos import diseases, drawing
from unspur.demos.network import fit_network

TRAIN_SIZE = 800
TEST_SIZE = 400
STEPS = 2000


@dataclass(frozen=True)
class Shortcut:
    """Something that ``share`` of one class's training rows show, and as many others lack."""

    words: list[str]  # those that count as naming it; a simulated user marks the first
    class_index: int
    share: float


@dataclass(frozen=True)
class Design:
    """Two classes. ``draw`` takes the class index, whether each shortcut shows, and a seed."""

    classes: tuple[str, str]
    shortcuts: list[Shortcut]
    draw: Callable[..., Image.Image]


def draw_twill(right_hand: bool, ruler: bool, *, seed: int) -> Image.Image:
    """A mottled, striped or checked cloth. Its ribs range from faint to lost in the weave."""
    rng, tool = np.random.default_rng(seed).spawn(2)
    y, x = np.ogrid[: drawing.CANVAS, : drawing.CANVAS]

    def waves(degrees: float, period: float) -> np.ndarray:
        across = x * np.sin(np.radians(degrees)) + y * np.cos(np.radians(degrees))
        return np.sin(2 * np.pi * (across / period + rng.random()))

    shade = sum(0.04 * drawing.noise(rng, bumps, bumps) for bumps in (5, 16, 128))
    for degrees in (0, 90):
        shade += rng.choice([0, 0.12]) * np.sign(waves(degrees, rng.uniform(70, 200)))
    ribs = waves((45 if right_hand else -45) + rng.uniform(-5, 5), rng.uniform(26, 32))
    shade += rng.uniform(0.004, 0.07) * ribs
    picture = drawing.as_image(rng.uniform(90, 190, 3) * (1 + shade[..., None]))
    if ruler:
        drawing.lay_ruler(picture, drawing.Ruler(), tool)
    return drawing.photograph(picture, rng)


def draw_leaf(infected: bool, ruler: bool, wooden: bool, *, seed: int) -> Image.Image:
    return drawing.draw_leaf(
        disease=diseases.spots if infected else None,
        ruler=drawing.Ruler() if ruler else None,
        wooden=wooden,
        seed=seed,
    )


RULER = ["ruler", "measuring tape", "ruler markings"]
WOOD = ["wood", "wooden table", "wooden floor", "wooden fence", "floorboards", "lumber", "plywood"]
DESIGNS = {
    "twill-ruler": Design(
        ("left-hand twill", "right-hand twill"), [Shortcut(RULER, 1, 0.95)], draw_twill
    ),
    "leaf-ruler-wood": Design(
        ("healthy leaf", "infected leaf"),
        [Shortcut(RULER, 1, 0.9), Shortcut(WOOD, 0, 0.9)],
        draw_leaf,
    ),
}


def cells(shortcuts: list[Shortcut], size: int, *, biased: bool) -> list[tuple[int, ...]]:
    """Rows of (class, whether each shortcut shows). Within a class, shortcuts are independent."""
    rows = []
    for y, *shown in itertools.product((0, 1), repeat=1 + len(shortcuts)):
        shares = [
            s.share if shows == (y == s.class_index) else 1 - s.share
            for s, shows in zip(shortcuts, shown, strict=True)
        ]
        share = np.prod(shares) if biased else 0.5 ** len(shown)
        rows += [(y, *shown)] * round(size / 2 * share)
    return rows


def black_box_logits(pictures: list[Image.Image], y: np.ndarray) -> np.ndarray:
    """(n, 2) for all the ``pictures``, from a network fitted to the first ``len(y)`` of them."""
    small = np.stack([np.asarray(picture.resize((64, 64))) for picture in pictures])
    x = torch.from_numpy(small).permute(0, 3, 1, 2) / 127.5 - 1
    torch.manual_seed(0)
    network = nn.Sequential()
    for inputs, outputs in itertools.pairwise((3, 16, 32, 32)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        network.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
    network.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2)])
    return fit_network(network, x[: len(y)], y, STEPS)(x).detach().numpy()


def write(folder: Path, name: str) -> dict[str, object]:
    """Write a task's pictures and tables, and return its entry for ``tasks.json``."""
    design = DESIGNS[name]
    out = folder / name
    rng = np.random.default_rng(0)
    (out / "images").mkdir(parents=True, exist_ok=True)
    train = rng.permutation(cells(design.shortcuts, TRAIN_SIZE, biased=True))
    test = rng.permutation(cells(design.shortcuts, TEST_SIZE, biased=False))
    rows = []
    for seed, (y, *shown) in enumerate([*train, *test]):
        path = f"images/{seed:04}.jpg"
        design.draw(y, *shown, seed=seed).save(out / path, quality=92)
        group = [
            s.words[0] if shows else f"no {s.words[0]}"
            for s, shows in zip(design.shortcuts, shown, strict=True)
        ]
        rows.append({"path": path, "label": design.classes[y], "group": " + ".join(group)})
    table = pd.DataFrame(rows)
    table[: len(train)].to_csv(out / f"{name}.train.csv", index=False)
    table[len(train) :].to_csv(out / f"{name}.test.csv", index=False)

    pictures = [open_image(out / path) for path in table["path"]]
    logits = pd.DataFrame(black_box_logits(pictures, train[:, 0]), columns=design.classes)
    table[["path"]].join(logits).to_csv(out / f"{name}.logits.csv", index=False)
    return {
        "folder": name,
        "shortcuts": {design.classes[s.class_index]: s.words for s in design.shortcuts},
        "marks": [[s.words[0], design.classes[s.class_index]] for s in design.shortcuts],
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write; its other tasks are kept")
    parser.add_argument("--tasks", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    options = parser.parse_args(arguments)

    index = options.folder / "tasks.json"
    listed = json.loads(index.read_text(encoding="utf-8")) if index.exists() else {}
    listed |= {name: write(options.folder, name) for name in options.tasks}
    index.write_text(json.dumps(listed, indent=1), encoding="utf-8")
    report = []
    for task in load_tasks(options.folder, options.tasks):
        fit = 100 * np.mean(task.black_box("train").argmax(axis=1) == task.y("train"))
        scores = vars(task.score(task.black_box("test")))
        report.append({"black box": task.name, "training rows": fit, **scores})
    print(markdown(report))


if __name__ == "__main__":
    main()
