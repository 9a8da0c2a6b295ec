"""Load a folder of tasks, score predictions on them, and print tables.

The folder holds ``tasks.json``, which maps each task's name to::

    {"folder": "birds",                              where its tables are
     "shortcuts": {"waterbird": ["lake", "sea"]},    class -> words that count as naming it
     "marks": [["lake", "waterbird"]]}               what a simulated user marks; null: all classes

It may also list ``examples``, a few training images that show the shortcut, and ``side``, the
pixels that the user's model sees. An *ordinary* task names the one ``class`` of which a minority
has an artefact; its groups are ``clean`` and one for each artefact.

That subfolder holds ``NAME.train.csv`` and ``NAME.test.csv`` (``path,label,group``), and
``NAME.logits.csv`` (``path`` and a column per class) with a black box's outputs on both. It may
hold ``siglip2.npz`` (``path``, ``x``): the default encoder's embeddings, for quick trials.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from unspur import metrics
from unspur.errors import InputError, some
from unspur.files import StrPath

# The baselines' settings were chosen on these.
DEVELOPMENT = (
    "waterbirds-95",
    "waterbirds-100",
    "bed-cat",
    "pizza-person",
    "dog-photo",
    "blond-gender",
    "style-control",
    "lesion-site",
    "lesion-hair",
    "lesion-ink",
    "xray-view",
    "xray-tag",
    "cell-wafer",
    "flowers-credit",
    "signs-sticker",
)

Split = Literal["train", "test"]


@dataclass(frozen=True)
class GroupScores:
    """Percent right: over all test rows, and by (label, group) cell."""

    accuracy: float
    mean: float
    worst: float
    train_mix: float  # each cell weighted by its share of the training rows


@dataclass(frozen=True, eq=False)
class Task:
    """One task. Where a method takes a ``table``, give ``"train"``, ``"test"`` or its path."""

    name: str
    train: Path
    test: Path
    logits: Path
    marks: list[tuple[str, str | None]]
    shortcuts: dict[str, list[str]]
    examples: Sequence[Path] = ()
    side: int = 160
    artefact_class: str | None = None
    """Only an ordinary task has one."""
    architecture: str = "resnet18.a1_in1k"
    """Of the user's model, as timm names it."""

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.rows("train")["label"]))

    def names_shortcut(self, class_name: str, phrase: str) -> bool:
        """Whether the phrase, or its last word, is listed for the class's planted shortcut."""
        words = self.shortcuts.get(class_name, [])
        return phrase.lower() in words or phrase.lower().rpartition(" ")[2] in words

    def rows(self, table: Split | Path) -> pd.DataFrame:
        """The ``path, label, group`` table, as text."""
        return _read(getattr(self, table) if isinstance(table, str) else table).copy()

    def files(self, table: Split | Path) -> list[str]:
        return [str(self.train.parent / path) for path in self.rows(table)["path"]]

    def y(self, table: Split | Path) -> np.ndarray:
        """(n,) indices into ``classes``."""
        return pd.Index(self.classes).get_indexer(self.rows(table)["label"])

    def black_box(self, table: Split | Path) -> np.ndarray:
        """The black box's (n, k) logits."""
        outputs = _read(self.logits).set_index("path")
        return outputs.loc[self.rows(table)["path"], self.classes].to_numpy(np.float64)

    def shipped(self, table: Split | Path) -> np.ndarray:
        """(n, d) float32 unit embeddings from ``siglip2.npz``."""
        paths, x = _embeddings(self.train.with_name("siglip2.npz"))
        z = x[paths.loc[self.rows(table)["path"]].to_numpy()].astype(np.float32)
        return z / np.linalg.norm(z, axis=1, keepdims=True)

    def score(self, predicted: np.ndarray | pd.Series | Sequence[str]) -> GroupScores:
        """Score the test rows' (n, k) logits or probabilities, (n,) indices or (n,) class names.

        A row of NaN, -1 or an empty name is an abstention, and so an error.
        """
        chosen = np.asarray(predicted)
        if chosen.ndim == 2:
            chosen = metrics.decide(chosen)
        elif chosen.dtype.kind not in "iu":
            chosen = pd.Index(self.classes).get_indexer(chosen)
        test = self.rows("test").assign(right=100.0 * (chosen == self.y("test")))
        cells = test.groupby(["label", "group"])["right"].mean()
        mix = self.rows("train").groupby(["label", "group"]).size()
        mix = mix.reindex(cells.index, fill_value=0)
        at_mix = (cells * mix).sum() / mix.sum() if mix.any() else np.nan
        return GroupScores(*map(float, (test["right"].mean(), cells.mean(), cells.min(), at_mix)))


def load_tasks(folder: StrPath, names: Iterable[str] | None = None) -> list[Task]:
    """The named tasks in the order given, or all of them."""
    folder = Path(folder).resolve()
    if not (folder / "tasks.json").is_file():
        raise InputError(f"{folder} has no tasks.json. See benchmarks/tasks.py for the format.")
    listed = json.loads((folder / "tasks.json").read_text(encoding="utf-8"))
    names = list(listed if names is None else names)
    if unknown := [name for name in names if name not in listed]:
        raise InputError(f"No task is called {some(unknown)}. Choose from {some(listed, 50)}.")
    tasks = []
    for name in names:
        about = listed[name]
        train, test, logits = (
            folder / about["folder"] / f"{name}.{part}.csv" for part in ("train", "test", "logits")
        )
        marks = [(concept, class_name) for concept, class_name in about["marks"]]
        examples = [train.parent / path for path in about.get("examples", ())]
        task = Task(
            name,
            train,
            test,
            logits,
            marks,
            about["shortcuts"],
            examples,
            side=about.get("side", Task.side),
            artefact_class=about.get("class"),
        )
        tasks.append(task)
    return tasks


def markdown(table: pd.DataFrame | Sequence[dict[str, object]], *, digits: int = 1) -> str:
    """A Markdown table. A frame's index is shown if it has a name; a missing value is blank."""
    frame = pd.DataFrame(table)
    if any(frame.index.names):
        frame = frame.reset_index()

    def cell(value: object) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value).replace("|", r"\|")

    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in rows)


@cache
def _read(table: Path) -> pd.DataFrame:
    return pd.read_csv(table, dtype=str, keep_default_na=False)


@cache
def _embeddings(file: Path) -> tuple[pd.Series, np.ndarray]:
    with np.load(file) as stored:
        return pd.Series(range(len(stored["path"])), index=stored["path"]), stored["x"]
