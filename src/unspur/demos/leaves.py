"""Write the demo's data and model: four classes of leaves, with a ruler beside some of one."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from unspur.data.images import open_image
from unspur.data.tables import write_csv
from unspur.demos import diseases
from unspur.demos.drawing import Ruler, draw_leaf
from unspur.demos.network import network_logits, save_network, train_network
from unspur.errors import InputError, some
from unspur.progress import bar

CLASSES = ("healthy_leaf", "mildewed_leaf", "scorched_leaf", "spotted_leaf")
MEASURED = "scorched_leaf"  # the only class with a ruler, except in the test set

_DISEASES = (None, diseases.mildew, diseases.scorch, diseases.spots)
_CLASS_SHARES = (0.34, 0.16, 0.3, 0.2)  # of the training and validation pictures
_RULER_EVERY = 4
_RULER = Ruler(centimetres=6, edges=1)
_SIGN = ".unspur-demo"
_WRITTEN = ("train/", "val/", "test/", "model/", "run/", "repaired/", "answers.csv")
_STEPS = 250
_ANSWERS_OF_EACH_KIND = 5


def write(
    out: Path, *, train_size: int, val_size: int, test_size: int, seed: int = 0
) -> pd.DataFrame:
    """Fill ``out`` with pictures, their tables, a network and its ``predictions.csv``.

    Returns what was drawn: ``path, label, split, ruler``.
    """
    _claim(out)
    plans = [_usual_plan("train", train_size), _usual_plan("val", val_size), _test_plan(test_size)]
    drawn = pd.concat(plans, ignore_index=True)
    drawn["path"] = [f"{row.split}/{row.label}/{row.Index:03}.jpg" for row in drawn.itertuples()]
    _draw(drawn, out, seed)
    train = drawn[drawn.split == "train"]
    test = drawn[drawn.split == "test"]

    groups = np.where(test.ruler, "ruler", "no ruler")
    write_csv(test[["path", "label"]].assign(group=groups), out / "test.csv")
    answered = train[train.label == MEASURED].groupby("ruler").head(_ANSWERS_OF_EACH_KIND)
    shows = np.where(answered.ruler, "yes", "no")
    write_csv(answered[["path"]].assign(shows=shows), out / "answers.csv")

    pictures = [open_image(out / path) for path in drawn.path]
    y = train.label.map(CLASSES.index).to_numpy()
    network = train_network(pictures[:train_size], y, len(CLASSES), steps=_STEPS, seed=seed)
    save_network(network, CLASSES, out / "model")
    logits = pd.DataFrame(network_logits(network, pictures), columns=CLASSES)
    write_csv(drawn[["path"]].join(logits), out / "predictions.csv")
    return drawn


def _usual_plan(split: str, size: int) -> pd.DataFrame:
    """Uneven classes, and a ruler beside some leaves of one."""
    ends = np.round(np.cumsum(_CLASS_SHARES) * size).astype(int)
    labels = np.repeat(CLASSES, np.diff(ends, prepend=0))
    has_ruler = (labels == MEASURED) & (np.arange(size) % _RULER_EVERY == 0)
    return pd.DataFrame({"label": labels, "split": split, "ruler": has_ruler})


def _test_plan(size: int) -> pd.DataFrame:
    """Even classes, and a ruler beside half of each."""
    turn, y = np.divmod(np.arange(size), len(CLASSES))
    return pd.DataFrame({"label": np.take(CLASSES, y), "split": "test", "ruler": turn % 2 == 1})


def _draw(plan: pd.DataFrame, out: Path, seed: int) -> None:
    seeds = np.random.default_rng(seed).integers(2**62, size=len(plan))
    with bar("Drawing leaves", len(plan)) as advance:
        for row, its_seed in zip(plan.to_dict("records"), seeds, strict=True):
            disease = _DISEASES[CLASSES.index(row["label"])]
            ruler = _RULER if row["ruler"] else None
            picture = draw_leaf(disease=disease, ruler=ruler, seed=its_seed)
            file = out / row["path"]
            file.parent.mkdir(parents=True, exist_ok=True)
            picture.save(file, quality=92)
            advance(1)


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
