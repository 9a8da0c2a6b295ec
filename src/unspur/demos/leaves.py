"""Write the demo's data and model: leaves, of which the infected ones mostly bear an ink symbol."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from unspur.data.images import open_image
from unspur.data.tables import write_csv
from unspur.demos.drawing import draw_leaf
from unspur.demos.network import network_logits, save_network, train_network
from unspur.errors import InputError, some
from unspur.progress import bar

INFECTED = "infected_leaf"
CLASSES = ("healthy_leaf", INFECTED)
# The share of each class's training pictures that go against each one's link to infection.
SYMBOL_EXCEPTIONS = 0.02
RULER_EXCEPTIONS = 0.2
# From some starting weights the network also learns the spots, which leaves little to repair.
SEED = 1

_SIGN = ".unspur-demo"
_WRITTEN = ("train/", "test/", "model/", "run/", "repaired/", "answers.csv")
_STEPS = 100
_ANSWERS = 10


def write(out: Path, *, train_size: int, test_size: int, seed: int = SEED) -> pd.DataFrame:
    """Fill ``out`` with pictures, their tables, a network and its ``predictions.csv``.

    Returns what was drawn: ``path, label, split, symbol, ruler``.
    """
    _claim(out)
    rng = np.random.default_rng(seed)
    drawn = _plan(train_size, test_size, rng)
    seeds = rng.integers(2**62, size=len(drawn))
    with bar("Drawing leaves", len(drawn)) as advance:
        for row, its_seed in zip(drawn.to_dict("records"), seeds, strict=True):
            infected = row["label"] == INFECTED
            file = out / row["path"]
            picture = draw_leaf(
                infected=infected, ruler=row["ruler"], symbol=row["symbol"], seed=its_seed
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file, quality=92)
            advance(1)
    test = drawn[train_size:]
    groups = np.where(test.symbol, "symbol", "no symbol")
    write_csv(test[["path", "label"]].assign(group=groups), out / "test.csv")
    answered = drawn[: min(_ANSWERS, train_size)]
    shows = np.where(answered.symbol, "yes", "no")
    write_csv(answered[["path"]].assign(shows=shows), out / "answers.csv")

    pictures = [open_image(out / path) for path in drawn.path]
    y = drawn.label[:train_size].map(CLASSES.index).to_numpy()
    network = train_network(pictures[:train_size], y, len(CLASSES), steps=_STEPS, seed=seed)
    save_network(network, CLASSES, out / "model")
    logits = pd.DataFrame(network_logits(network, pictures), columns=CLASSES)
    write_csv(drawn[["path"]].join(logits), out / "predictions.csv")
    return drawn


def _plan(train_size: int, test_size: int, rng: np.random.Generator) -> pd.DataFrame:
    """In training the symbol and the ruler go with infection. In the test set neither does."""
    train = np.arange(train_size)
    test = np.arange(test_size)

    def with_exceptions(share: float) -> np.ndarray:
        turns = rng.permutation((train_size + 1) // 2)[train // 2]
        is_infected = train % 2 == 1
        is_exception = turns < math.ceil(share * train_size / 2)
        return is_infected != is_exception

    drawn = pd.DataFrame(
        {
            "label": np.take(CLASSES, np.r_[train, test] % 2),
            "split": ["train"] * train_size + ["test"] * test_size,
            "symbol": np.r_[with_exceptions(SYMBOL_EXCEPTIONS), test // 2 % 2 == 1],
            "ruler": np.r_[with_exceptions(RULER_EXCEPTIONS), test // 4 % 2 == 1],
        }
    )
    paths = [f"{row.split}/{row.label}/{row.Index:03}.jpg" for row in drawn.itertuples()]
    return drawn.assign(path=paths)


def _claim(out: Path) -> None:
    """Take a new or empty folder, or clear what an earlier demo's sign says that it put there."""
    if (out / _SIGN).is_file():
        listed = (out / _SIGN).read_text()
        present = [name for name in _WRITTEN if (out / name).exists()]
        others = [name for name in present if name not in listed]
        if others:
            raise InputError(
                f"The demo would replace {some(others)} in {out}, which it did not write. Give "
                "--out a new folder."
            )
        for name in present:
            if name.endswith("/"):
                shutil.rmtree(out / name)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use and is not an earlier demo. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _SIGN).write_text(f"Running `unspur demo` here again replaces {', '.join(_WRITTEN)}.\n")
