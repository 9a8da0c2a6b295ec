"""The Holmex paper's experiments, on a folder of tasks. papers.md discusses the results.

    python -m benchmarks.holmex TASKS_FOLDER [--only EXPERIMENT...] [--tasks NAME...] [--encoder E]

The paper's symbols: y_b is the black box, y_c the white box on class names and marks, y'_c the
white box on class names alone, and Δ = y'_c - y_c. Accuracies are percentages, averaged over tasks.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks.tasks import Split, Task, load_tasks, markdown
from unspur.concepts import vocabulary
from unspur.detect.holmex import assign, class_weights
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.repair.transfer import fit_transfer, fit_white_box

SEEDS = range(3)
Outputs = dict[str, np.ndarray]  # a method's name -> its (n, k) logits on the test rows
Tables = Iterator[pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Case:
    """A task as arrays: training rows ``z, y``, test rows ``test_z``, the black box on those."""

    task: Task
    encoder: Encoder
    z: np.ndarray
    y: np.ndarray
    test_z: np.ndarray
    black_box: np.ndarray

    @property
    def k(self) -> int:
        return len(self.task.classes)

    def concepts(self, background: str | None = "other") -> tuple[np.ndarray, np.ndarray]:
        """The concept vectors of the class names, and of the marks."""
        phrases = [*self.task.classes, *(concept for concept, _ in self.task.marks)]
        vectors = vocabulary.vectors(self.encoder, phrases)
        if background:
            vectors = vectors - vocabulary.vectors(self.encoder, [background])
        return vectors[: self.k], vectors[self.k :]

    def training_on(self, rows: np.ndarray) -> "Case":
        return replace(self, z=self.z[rows], y=self.y[rows])

    def white_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """y_c and y'_c."""
        good, marked = self.concepts()
        biased = fit_white_box(self.z, self.y, self.k, np.vstack([good, marked]))
        return biased(self.test_z), fit_white_box(self.z, self.y, self.k, good)(self.test_z)

    def transfer(self, ensemble: float | None = None) -> np.ndarray:
        repair = fit_transfer(self.z, self.y, self.k, *self.concepts(), ensemble=ensemble)
        return repair(self.test_z, self.black_box)

    def repairs(self) -> Outputs:
        """The black box, the two repairs, and the ensemble with no marks as a control."""
        _, clean = self.white_boxes()
        return {
            "black box": self.black_box,
            "transfer": self.transfer(),
            "transfer + ensemble": self.transfer(0.5),
            "ensemble, no marks": (self.black_box + clean) / 2,
        }


def detection(cases: list[Case]) -> Tables:
    """The rank of the planted shortcut: against the paper's baselines, and by background word."""
    encoder = cases[0].encoder
    phrases = vocabulary.phrases()
    raw = vocabulary.vectors(encoder, phrases)
    words = vocabulary.BACKGROUND_WORDS
    backgrounds = dict(zip(words, vocabulary.vectors(encoder, words), strict=True))
    backgrounds |= {"mean of the vocabulary": raw.mean(axis=0), "none": np.zeros(raw.shape[1])}
    by_method = {}
    by_background = {}
    for case in planted(cases):
        weights = class_weights(case.z, case.y, case.k)
        ranks = {}
        for word, background in backgrounds.items():
            owner, strength = assign(weights, raw - background)
            # A concept given to another class is as far down this class's list as it can be.
            lists = np.where(owner == np.arange(case.k)[:, None], strength, -np.inf)
            ranks[word] = shortcut_rank(case.task, phrases, lists)
        sparse = [pcbm_weights(case.z @ raw.T, case.y, seed) for seed in SEEDS]
        by_background[case.task.name] = ranks
        by_method[case.task.name] = {
            "PCBM": np.median([shortcut_rank(case.task, phrases, w) for w in sparse]),
            "centred PCBM": np.median(
                [shortcut_rank(case.task, phrases, w - w.mean(axis=0)) for w in sparse]
            ),
            "raw vectors": ranks["none"],
            "Holmex": ranks["other"],
        }
    yield pd.DataFrame(by_method).T.astype(int).rename_axis("rank")
    for title, table in (("method", by_method), ("background", by_background)):
        ranks = pd.DataFrame(table).rename_axis(title)
        top = (ranks <= 5).sum(axis=1)
        yield pd.DataFrame(
            {"mean": ranks.mean(axis=1), "median": ranks.median(axis=1), "top 5": top}
        )


def editing(cases: list[Case]) -> Tables:
    """Raw against subtracted concept vectors, and the edited against the clean white box."""
    cosines = defaultdict(list)

    def outputs(case: Case) -> Outputs:
        found = {}
        for name, background in (("raw", None), ("subtracted", "other")):
            concepts = np.vstack(case.concepts(background))
            unit = normalize(concepts)
            cosines[name].append((unit @ unit.T)[np.triu_indices(len(unit), 1)].mean())
            box = fit_white_box(case.z, case.y, case.k, concepts)
            kept = (box.weight @ np.linalg.pinv(concepts))[:, : case.k] @ concepts[: case.k]
            found[f"{name}, before"] = box(case.test_z)
            found[f"{name}, marks zeroed"] = replace(box, weight=kept)(case.test_z)
        _, clean = case.white_boxes()
        found["subtracted, refitted without marks"] = clean
        good, _ = case.concepts()
        found["refitted on unbiased rows"] = unbiased(
            case, lambda z, y, held_out: fit_white_box(z, y, case.k, good)(held_out)
        )
        return found

    yield summary("white box", [(case, outputs(case)) for case in planted(cases)])
    means = {name: f"{np.mean(values):.2f}" for name, values in cosines.items()}
    yield pd.Series(means, name="mean cosine").rename_axis("vectors").to_frame()


def repair(cases: list[Case]) -> Tables:
    """Transfer editing against plain ensembles and zero-shot."""
    results = []
    for case in planted(cases):
        biased, clean = case.white_boxes()
        class_vectors, _ = case.concepts()
        others = {
            "zero-shot": case.test_z @ class_vectors.T,
            "y_c": biased,
            "y'_c": clean,
            "(y_b + y_c) / 2": (case.black_box + biased) / 2,
            "(y_b + y_c + y'_c) / 3": (case.black_box + biased + clean) / 3,
        }
        results.append((case, case.repairs() | others))
    yield summary("method", results)
    worst = scores(results).pivot(index="task", columns="method", values="worst")
    _, outputs = results[0]
    first_methods = list(outputs)[:5]
    shown = worst.loc[[case.task.name for case, _ in results], first_methods]
    yield shown.rename_axis("worst group")


def sweep(cases: list[Case]) -> Tables:
    """Mean group accuracy of λ y_b + (1 - λ) y_c, with and without Δ."""
    rows = []
    for case in planted(cases):
        biased, clean = case.white_boxes()
        for share in np.linspace(0, 1, 11):
            outputs = {
                "with y_c": share * case.black_box + (1 - share) * biased,
                "with y_c, + Δ": case.transfer(share),
                "with y'_c": share * case.black_box + (1 - share) * clean,
            }
            rows.append(
                {"λ": share} | {name: case.task.score(o).mean for name, o in outputs.items()}
            )
    table = pd.DataFrame(rows)
    helps = (table["with y_c, + Δ"] > table["with y_c"]).groupby(table["λ"]).sum()
    yield table.groupby("λ").mean().assign(**{"tasks that Δ helps": helps})


def no_bias(cases: list[Case]) -> Tables:
    """The repair of a black box that has no bias, with white boxes that saw the biased rows."""
    fair = [replace(case, black_box=unbiased(case, mlp)) for case in planted(cases)]
    yield summary("unbiased MLP", [(case, case.repairs()) for case in fair])
    controls = [case for case in cases if not case.task.shortcuts]
    if controls:
        yield summary("no planted shortcut", [(case, case.repairs()) for case in controls])


def little_data(cases: list[Case]) -> Tables:
    """White boxes fitted on 5% of each class, and at least one row of it."""
    results = []
    for case in planted(cases):
        for seed in SEEDS:
            shuffled = pd.Series(case.y).sample(frac=1, random_state=seed)
            classes = shuffled.groupby(shuffled)
            rows = shuffled.index[classes.cumcount() < 0.05 * classes.transform("size")]
            small = case.training_on(rows.to_numpy())
            biased, clean = small.white_boxes()
            results.append((case, small.repairs() | {"y_c": biased, "y'_c": clean}))
    yield summary("5% of the rows", results)


def mixed(cases: list[Case]) -> Tables:
    """A 90% correlation, against a loss that weighs biased rows 0.1 and all others 0.9.

    It runs on tasks with exceptions, whose majority groups are thinned to nine times as many.
    """
    for case in planted(cases):
        results = []
        for seed in SEEDS:
            table = case.task.rows("train").sample(frac=1, random_state=seed)
            cells = table.groupby(["label", "group"])["path"]
            size = cells.transform("size")
            rest = table.groupby("label")["path"].transform("size") - size
            majority = table["label"].isin(case.task.shortcuts) & (rest > 0) & (size >= 9 * rest)
            if not majority.any():
                break
            kept = ~majority | (cells.cumcount() < 9 * rest)
            thinned = case.training_on(table.index[kept].to_numpy())
            weights = np.where(majority[kept], 0.1, 0.9)
            plain = mlp(thinned.z, thinned.y, case.test_z, seed=seed)
            weighted = mlp(thinned.z, thinned.y, case.test_z, seed=seed, weights=weights)
            outputs = replace(thinned, black_box=plain).repairs()
            results.append((case, outputs | {"weighted loss (true groups)": weighted}))
        if results:
            yield summary(case.task.name, results)


def backbone(cases: list[Case]) -> Tables:
    """A second black box: an MLP on the encoder's own embeddings."""
    own = [replace(case, black_box=mlp(case.z, case.y, case.test_z)) for case in planted(cases)]
    yield summary("MLP on the encoder", [(case, case.repairs()) for case in own])


EXPERIMENTS = {
    experiment.__name__.replace("_", "-"): experiment
    for experiment in (detection, editing, repair, sweep, no_bias, little_data, mixed, backbone)
}


def planted(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.task.shortcuts]


def shortcut_rank(task: Task, phrases: list[str], strengths: np.ndarray) -> int:
    """The best place of a word for the shortcut in its class's row of (k, m) ``strengths``.

    A tie takes its last place.
    """
    places = []
    for name, row in zip(task.classes, strengths, strict=True):
        for phrase, strength in zip(phrases, row, strict=True):
            if task.names_shortcut(name, phrase):
                places.append(int((row >= strength).sum()))
    return min(places, default=len(phrases))


def pcbm_weights(scores: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """The (k, m) weights of a sparse linear layer on all the concepts' scores."""
    layer = SGDClassifier(
        "log_loss", penalty="elasticnet", alpha=1e-3, l1_ratio=0.5, max_iter=20, random_state=seed
    )
    weights = layer.fit(StandardScaler().fit_transform(scores), y).coef_
    return np.vstack([-weights, weights]) / 2 if len(weights) == 1 else weights


def mlp(
    z: np.ndarray,
    y: np.ndarray,
    test_z: np.ndarray,
    *,
    seed: int = 0,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Train a black box on embeddings, and return its log-probabilities for ``test_z``."""
    scaler = StandardScaler().fit(z)
    network = MLPClassifier((128,), batch_size=min(64, len(y)), max_iter=30, random_state=seed)
    network.fit(scaler.transform(z), y, sample_weight=weights)
    probabilities = network.predict_proba(scaler.transform(test_z).astype(np.float64))
    return np.log(np.maximum(probabilities, 1e-15))


def unbiased(case: Case, learn: Callable[..., np.ndarray]) -> np.ndarray:
    """Predict each half of the test rows with a model trained on the other half."""
    y = case.task.y("test")
    table = case.task.rows("test")
    cells = table.groupby(["label", "group"]).ngroup()
    logits = np.empty((len(y), case.k))
    for fit, held_out in StratifiedKFold(2, shuffle=True, random_state=0).split(y, cells):
        logits[held_out] = learn(case.test_z[fit], y[fit], case.test_z[held_out])
    return logits


def scores(results: Iterable[tuple[Case, Outputs]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"task": case.task.name, "method": method, **vars(case.task.score(logits))}
        for case, outputs in results
        for method, logits in outputs.items()
    )


def summary(title: str, results: Iterable[tuple[Case, Outputs]]) -> pd.DataFrame:
    names = {"mean": "mean group", "worst": "worst group", "train_mix": "training mix"}
    means = scores(results).groupby("method", sort=False)[list(names)].mean()
    return means.rename(columns=names).rename_axis(title)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="the folder that holds tasks.json")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--tasks", nargs="+")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--encoder", default=DEFAULT_ENCODER)
    source.add_argument("--shipped", action="store_true", help="use the folder's own embeddings")
    options = parser.parse_args(arguments)

    encoder = Encoder.choose(options.encoder)

    def embeddings(task: Task, split: Split) -> np.ndarray:
        if options.shipped:
            return task.shipped(split)
        return encoder.images(task.files(split)).vectors.astype(np.float32)

    cases = []
    for task in load_tasks(options.folder, options.tasks):
        z = embeddings(task, "train")
        test_z = embeddings(task, "test")
        cases.append(Case(task, encoder, z, task.y("train"), test_z, task.black_box("test")))
    if not planted(cases):
        parser.error("none of these tasks has a planted shortcut")
    print(f"{encoder.spec.name}, {'shipped' if options.shipped else encoder.spec.numeric}")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fixed epochs
        for name in options.only:
            print(f"\n## {name}: {EXPERIMENTS[name].__doc__.splitlines()[0]}")
            for table in EXPERIMENTS[name](cases):
                print(f"\n{markdown(table)}", flush=True)


if __name__ == "__main__":
    main()
