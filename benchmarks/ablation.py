"""What each of the blend repair's settings is worth, on stored embeddings.

    python -m benchmarks.ablation FOLDER [--rows NAME...] [--numbered]

It runs on the development tasks, and on more that it assembles from their rows with other classes
or shortcuts. An assembled task's black box is simulated: a logistic regression that memorises noisy
projections of the embeddings. The last row chooses among the others on all tasks but one, and is
scored on that one. If it does not beat the default, the differences between rows are noise.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.tasks import load_tasks, markdown
from unspur.concepts import vocabulary
from unspur.concepts.directions import from_phrases
from unspur.concepts.marked import Marked
from unspur.encode.encoder import Encoder
from unspur.repair.blend import fit_blend
from unspur.repair.encoder_head import gaussian_calibrated
from unspur.repair.erase import barred_classes
from unspur.repair.linear import LinearRepair, fit_anchored
from unspur.repair.settings import RepairSettings
from unspur.repair.text_prior import TextVectors
from unspur.repair.training_set import TrainingSet
from unspur.stats.softmax_regression import fit_softmax

SOURCES = (
    "waterbirds-95",
    "waterbirds-100",
    "bed-cat",
    "pizza-person",
    "dog-photo",
    "blond-gender",
)
MOST_ROWS = 1500
ROWS = {
    "default": {},
    "one word": {"words": 1},
    "no fit to the labels": {"l2": 1e6},
    "no erasure": {"slope_ridge": 1e6},
    "unshrunk erasure": {"slope_ridge": 1e-6},
    "names never trusted": {"known_accuracy": 2.0},
}
CONTROLS = ("black box", "two-step", "head alone")

# Training rows for each (class, group), and the marks. The sources' other rows are the test set.
FURNITURE = ("bed", "cake", "couch", "pizza", "toilet")
ASSEMBLED = {
    "birds, few": (
        {("landbird", "land"): 95, ("landbird", "water"): 5}
        | {("waterbird", "water"): 95, ("waterbird", "land"): 5},
        [("ocean", None), ("forest", None)],
    ),
    "birds, swapped": (
        {("landbird", "water"): 300, ("waterbird", "land"): 300},
        [("ocean", "landbird"), ("lake", "landbird"), ("forest", "waterbird")],
    ),
    "blond women": (
        {("blond hair", "woman"): 250, ("other hair", "man"): 250},
        [("woman", "blond hair"), ("man", "other hair")],
    ),
    **{
        f"{name}-person": (
            {(c, "with person" if c == name else "no person"): 24 for c in FURNITURE},
            [("person", name)],
        )
        for name in ("cake", "couch")
    },
    "six classes, six shortcuts": (
        {("dog", "photo"): 60, ("horse", "cartoon"): 60, ("bed", "with cat"): 31}
        | {("couch", "with person"): 25, ("landbird", "land"): 100, ("waterbird", "water"): 100},
        [
            ("photo", "dog"),
            ("cartoon", "horse"),
            ("cat", "bed"),
            ("person", "couch"),
            ("forest", "landbird"),
            ("ocean", "waterbird"),
        ],
    ),
}


@dataclass(frozen=True)
class Case:
    """Both tables have ``label``, ``group``, ``z`` and ``logits``."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    marks: list[tuple[str, str | None]]


def cases(folder: str) -> Iterator[Case]:
    tables = []
    for task in load_tasks(folder, SOURCES):
        train, test = (
            task.rows(split).assign(z=list(task.shipped(split)), logits=list(task.black_box(split)))
            for split in ("train", "test")
        )
        tables += [train, test]
        yield Case(task.name, train.sample(frac=1, random_state=0)[:MOST_ROWS], test, task.marks)
    pool = pd.concat(tables).drop_duplicates(["path", "group"]).sample(frac=1, random_state=0)
    place = pool.groupby(["label", "group"]).cumcount().to_numpy()
    for name, (sizes, marks) in ASSEMBLED.items():
        wanted = np.array([sizes.get(cell, 0) for cell in zip(pool.label, pool.group, strict=True)])
        train = pool[place < wanted]
        test = pool[
            (place < wanted + 150) & pool.label.isin(train.label) & ~pool.path.isin(train.path)
        ]
        test = test.groupby(["label", "group"]).filter(lambda cell: len(cell) >= 15)
        yield Case(name, *with_simulated_black_box(train, test), marks)


def with_simulated_black_box(*tables: pd.DataFrame) -> list[pd.DataFrame]:
    """The tables with new ``logits``, from a model fitted on the first."""
    rng = np.random.default_rng(0)
    z = np.stack(tables[0].z)
    classes, y = np.unique(tables[0].label, return_inverse=True)
    projection = rng.normal(size=(z.shape[1], 48)) / np.linalg.norm(z.std(axis=0))
    features = []
    for table in tables:
        projected = (np.stack(table.z) - z.mean(axis=0)) @ projection
        noisy = projected + rng.normal(size=(len(table), 48))
        to_memorise = rng.normal(0, 0.5, (len(table), 200))
        features.append(np.c_[noisy, to_memorise])
    model = LinearRepair(*fit_softmax(features[0], y, len(classes), l2=0.3 / len(y)))
    return [table.assign(logits=list(model(x))) for table, x in zip(tables, features, strict=True)]


def repaired_logits(case: Case, row: str, encoder: Encoder, *, numbered: bool) -> np.ndarray:
    z = np.stack(case.train.z)
    z_test = np.stack(case.test.z)
    outputs = np.stack(case.test.logits)
    if row == "black box":
        return outputs
    classes, y = np.unique(case.train.label, return_inverse=True)
    words = vocabulary.vectors(encoder, vocabulary.phrases())
    names = None if numbered else vocabulary.vectors(encoder, list(classes))
    phrases = [phrase for phrase, _ in case.marks]
    vectors = vocabulary.vectors(encoder, phrases)
    directions = from_phrases(vectors, words.mean(axis=0), names)
    scope = np.array([[only in (None, c) for c in classes] for _, only in case.marks])
    marked = Marked(phrases, z @ directions.T, directions, vectors, scope)
    settings = RepairSettings(**ROWS.get(row, {}))
    barred = barred_classes(marked, y)
    counts = np.bincount(y)
    data = TrainingSet(z, y, marked, barred, words.mean(axis=0), counts, settings)
    if row == "two-step":  # a linear classifier with the offset, shrunk toward zero-shot
        start = 0 * data.stats.means if numbered else gaussian_calibrated(names, data.stats).weight
        return fit_anchored(z, y, start, offset=data.offset, l2=settings.l2)(z_test)
    text = TextVectors(vocabulary.phrases(), words, names)
    blend = fit_blend(data, np.stack(case.train.logits), text, units=np.arange(len(y)))
    repair = blend.head.classifier if row == "head alone" else blend.repair
    return repair(z_test, outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the folder that holds tasks.json, with siglip2.npz files")
    parser.add_argument("--rows", nargs="+", choices=[*CONTROLS, *ROWS], default=[*CONTROLS, *ROWS])
    parser.add_argument("--numbered", action="store_true", help="give the classes no names")
    options = parser.parse_args()

    encoder = Encoder.choose()
    results = []
    for case in cases(options.folder):
        classes = np.unique(case.train.label)
        for row in options.rows:
            logits = repaired_logits(case, row, encoder, numbered=options.numbered)
            right = case.test.label == classes[logits.argmax(axis=1)]
            cells = 100 * case.test.assign(right=right).groupby(["label", "group"]).right.mean()
            results.append((row, case.name, cells.min(), cells.mean()))
    table = pd.DataFrame(results, columns=["row", "task", "Worst group", "Mean group"])
    for measure in table.columns[2:]:
        wide = table.pivot_table(measure, "row", "task", sort=False)
        rivals = wide.drop(index="black box", errors="ignore")
        wide.loc["chosen on the other tasks"] = [
            rivals.loc[rivals.drop(columns=task).mean(axis=1).idxmax(), task] for task in wide
        ]
        means = {"development": list(SOURCES), "assembled": list(ASSEMBLED)}
        wide = wide.assign(**{name: wide[tasks].mean(axis=1) for name, tasks in means.items()})
        print(f"{measure}\n\n{markdown(wide)}\n")


if __name__ == "__main__":
    main()
