"""Write the demo's data: leaves, of which the infected ones were mostly measured with a ruler."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from unspur.data.images import open_image
from unspur.data.tables import write_csv
from unspur.errors import InputError
from unspur.progress import bar
from unspur.showcase import blackbox
from unspur.showcase.drawing import draw_leaf

CLASSES = ("healthy_leaf", "infected_leaf")
EXCEPTIONS = 0.05  # the share of training pictures that go against the shortcut

_SIGN = ".unspur-demo"
_STEPS = 150


def write(out: Path, *, train_size: int, test_size: int, seed: int = 0) -> None:
    """Fill ``out`` with ``train/``, ``test/``, ``test.csv`` and a black box's ``predictions.csv``.

    In the test set the ruler says nothing of the class.
    """
    _claim(out)
    train, test = np.arange(train_size), np.arange(test_size)
    y = np.r_[train, test] % 2
    exception = train // 2 < round(EXCEPTIONS * train_size / 2)
    ruler = np.r_[(train % 2) ^ exception, test // 2 % 2]
    splits = ["train"] * train_size + ["test"] * test_size
    seeds = np.random.default_rng(seed).integers(2**62, size=len(y))

    paths = [f"{split}/{CLASSES[y[row]]}/{row:03}.jpg" for row, split in enumerate(splits)]
    with bar("Drawing leaves", len(paths)) as advance:
        for row, path in enumerate(paths):
            picture = draw_leaf(infected=y[row], ruler=ruler[row], seed=seeds[row])
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            picture.save(out / path, quality=92)
            advance(1)
    groups = np.where(ruler, "ruler", "no ruler")
    table = pd.DataFrame({"path": paths, "label": np.take(CLASSES, y), "group": groups})
    write_csv(table[train_size:], out / "test.csv")

    pictures = [open_image(out / path) for path in paths]
    network = blackbox.train(
        pictures[:train_size], y[:train_size], len(CLASSES), steps=_STEPS, seed=seed
    )
    logits = pd.DataFrame(blackbox.logits(network, pictures), columns=CLASSES)
    write_csv(table[["path"]].join(logits), out / "predictions.csv")


def _claim(out: Path) -> None:
    """Take a new or empty folder, or clear what an earlier demo put in it."""
    if (out / _SIGN).is_file():
        for name in ("train", "test", "run"):
            if (out / name).exists():
                shutil.rmtree(out / name)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use and is not an earlier demo. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _SIGN).write_text("Running `unspur demo` here again replaces train/, test/ and run/.\n")
