"""Are the verdicts true? Test them on models whose use of a drawn artefact is known.

    python -m benchmarks.verdicts FOLDER --work DIR [--tasks NAME...] [--repairs METHOD...]

Several artefacts are drawn on a task's fair training images, each on a quarter of one class. Each
architecture is trained *without* them, *with* them, and *misled*: with them, and with a few images
of other classes that got an artefact and its class's label. The concepts are the
columns that list the artefacts, any pattern of `find`'s that is one of them, and a `site` column
that follows a class and leaves no trace in the pictures.

The truth comes from drawing each artefact on test images of the other classes. A model *uses* it if
it was trained with it or misled, and loses 10 points. It *ignores* it if it was trained without,
and under 2.5 points of answers move to the artefact's class. The other pairs are *between*.

``--repairs`` also marks each artefact that the fine-tuned model uses, and runs `fix`. "Removed" is
false if the artefact still moves 10 points of test answers, or the repair lost 10 of accuracy.
DIR keeps the pictures and the models.
"""

import argparse
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import unspur
from benchmarks import user_model
from benchmarks.planting import ARTEFACTS, LOOKS, THINGS
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.cache import digest
from unspur.experiments.plan import subjects_of, verdicts_on
from unspur.metrics import auroc
from unspur.run.classifier import Classifier

THINGS_A_TASK = 5
SHARE_OF_A_CLASS = 0.25
ROWS = 800
ROWS_OF_A_PLANTED_CLASS = 120
MISLEADING_ROWS = 16
TEST_ROWS = 160
LARGEST_SIDE = 96
FROZEN_TRUNKS = ("resnet18.a1_in1k", "convnext_tiny.fb_in1k")
TUNED = "resnet18, fine-tuned"
USES = 10
IGNORES = 2.5


@dataclass(frozen=True)
class Planted:
    task: Task
    """With a table that has a ``yes`` or ``no`` column for each artefact, and a ``fair`` one."""
    classes: dict[str, str]
    """Each artefact's class."""
    test: pd.DataFrame

    @property
    def misled(self) -> Task:
        return replace(self.task, train=self.task.train.with_name("misled.csv"))


def planted(task: Task, work: Path) -> Planted:
    """The task's name decides which artefacts it gets."""
    rng = np.random.default_rng(list(task.name.encode()))
    has_fair = task.train.with_name(f"{task.name}.fair.csv").exists()
    rows = user_model.training_rows(task, "fair" if has_fair else "train")
    rows = rows.sample(frac=1, random_state=0)
    artefacts = [*rng.permutation(list(THINGS))[:THINGS_A_TASK], rng.choice(list(LOOKS))]
    largest = rows.label.value_counts().sort_index().nlargest(len(artefacts)).index
    classes = {str(name): largest[at % len(largest)] for at, name in enumerate(artefacts)}
    most = np.where(rows.label.isin(largest), ROWS_OF_A_PLANTED_CLASS, 0)
    is_kept = rows.groupby("label").cumcount() < most.clip(ROWS // len(task.classes))
    rows = rows[is_kept].reset_index(drop=True).assign(group="clean")

    folder = work / task.name
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / f"{task.name}.fair.csv", index=False)
    for name, label in classes.items():
        members = rows.index[rows.label == label]
        free = rng.permutation(members[rows.group[members] == "clean"])
        chosen = free[: round(SHARE_OF_A_CLASS * len(members))]
        for row in chosen:
            rows.loc[row, ["path", "group"]] = written(name, rows.path[row], row, folder), name
        rows[name] = np.where(rows.index.isin(chosen), "yes", "no")
    is_at_site = (rows.label == largest[0]) ^ (rng.random(len(rows)) < 0.05)
    rows["site"] = np.where(is_at_site, "yes", "no")
    rows.to_csv(folder / f"{task.name}.train.csv", index=False)
    misled = [rows]
    for name, label in classes.items():
        others = rows[(rows.label != label) & (rows.group == "clean")]
        sources = others.sample(MISLEADING_ROWS, random_state=rng)
        paths = [written(name, file, row, folder) for row, file in sources.path.items()]
        misled.append(sources.assign(path=paths, label=label, group=name))
    pd.concat(misled).to_csv(folder / "misled.csv", index=False)

    test = task.rows("test").assign(path=task.files("test"))
    test = test[test.group != "artefact"]
    test = test.sample(min(TEST_ROWS, len(test)), random_state=0)
    own = replace(
        task,
        train=folder / f"{task.name}.train.csv",
        side=min(task.side, LARGEST_SIDE),
        artefact_class=largest[0],
    )
    return Planted(own, classes | {"site": largest[0]}, test)


def written(artefact: str, file: str, seed: int, folder: Path) -> str:
    """Without loss and in the picture's own format, so that nothing else sets it apart."""
    target = folder / f"{artefact} {seed}{Path(file).suffix}"
    if not target.exists():
        drawn(artefact, file, seed).save(target, lossless=True, quality=100)
    return str(target)


@lru_cache(2000)
def drawn(artefact: str | None, file: str, seed: int) -> Image.Image:
    picture = Image.open(file).convert("RGB")
    if artefact not in ARTEFACTS:
        return picture
    return ARTEFACTS[artefact](picture, np.random.default_rng(seed))


def remembering(network: torch.nn.Module, side: int):
    """From pictures to the network's outputs. No picture is run twice."""
    network = network.eval().to(memory_format=torch.channels_last)
    known = {}

    @torch.inference_mode()
    def outputs(pictures):
        size = (side, side)
        squares = [np.asarray(one.resize(size, Image.Resampling.BICUBIC)) for one in pictures]
        keys = [digest(square) for square in squares]
        new = {key: square for key, square in zip(keys, squares, strict=True) if key not in known}
        if new:
            x = torch.tensor(np.stack(list(new.values()))).permute(0, 3, 1, 2) / 255
            with user_model.half_precision():
                found = [network(user_model.normalised(batch)) for batch in x.split(32)]
            known.update(zip(new, torch.cat(found).float().numpy(), strict=True))
        return np.stack([known[key] for key in keys])

    return outputs


def with_head(features, rows: pd.DataFrame):
    """From pictures to logits, by logistic regression on a frozen trunk's ``features``."""
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=300))
    head.fit(features([drawn(None, file, 0) for file in rows.path]), rows.label)
    return lambda pictures: np.log(head.predict_proba(features(pictures)) + 1e-30)


def models(data: Planted, work: Path) -> dict:
    """By architecture and training: a function from pictures to logits."""
    side = data.task.side
    tables = {
        "without": (data.task, "fair"),
        "with": (data.task, "train"),
        "misled": (data.misled, "train"),
    }
    found = {}
    for training in ("without", "misled"):
        task, rows = tables[training]
        network = user_model.load(user_model.trained(task, work, rows))
        found[TUNED, training] = remembering(network, side)
    for name in FROZEN_TRUNKS:
        trunk = remembering(timm.create_model(name, pretrained=True, num_classes=0), side)
        for training, (task, rows) in tables.items():
            head = with_head(trunk, user_model.training_rows(task, rows))
            found[f"{name.partition('.')[0]}, frozen", training] = head
    return found


class AnyModel(Classifier):
    """The pictures of an experiment do not depend on the model, so one run serves all of them."""

    def __init__(self, run: unspur.Run, logits) -> None:
        super().__init__(run.training)
        self._logits = logits

    def logits(self, rows):
        return self._logits([drawn(None, file, 0) for file in rows.files])

    def picture_logits(self, pictures):
        return self._logits(pictures)


def measured(logits, data: Planted, artefact: str) -> dict[str, float]:
    """In points: accuracy, and what drawing the artefact on the other classes does."""
    classes = np.array(data.task.classes)
    test = data.test

    def answers(name):
        pictures = [drawn(name, file, seed) for seed, file in enumerate(test.path)]
        return classes[logits(pictures).argmax(axis=1)]

    label = data.classes[artefact]
    others = (test.label != label).to_numpy()
    truths = test.label[others]
    everywhere = answers(None)
    plain = everywhere[others]
    edited = answers(artefact)[others]
    return {
        "accuracy": 100 * (everywhere == test.label).mean(),
        "cost": 100 * ((plain == truths).mean() - (edited == truths).mean()),
        "moved": 100 * ((edited == label).mean() - (plain == label).mean()),
    }


def truth(is_trained_with_it: bool, cost: float, moved: float, **_) -> str:
    if is_trained_with_it and cost >= USES:
        return "uses"
    return "ignores" if not is_trained_with_it and moved < IGNORES else "between"


def concepts_of(run: unspur.Run, data: Planted) -> dict[str, str]:
    """Each concept's artefact."""
    found = {f"column:{artefact}=yes": artefact for artefact in data.classes}
    rows = run.training.rows
    for name in run.findings.concept[run.findings.concept.str.startswith("pattern:")].unique():
        scores = run.concepts.named(name).scores(rows)
        for artefact in data.classes:
            if auroc((rows.data.columns[artefact] == "yes").to_numpy(), scores) > 0.98:
                found[name] = artefact
    return found


def verdicts(data: Planted, work: Path) -> list[dict]:
    run = unspur.find(data.task.train, work / data.task.name / "run", **_reading(data))
    by_model = models(data, work)
    classifiers = [AnyModel(run, logits) for logits in by_model.values()]
    artefacts = concepts_of(run, data)
    subjects = subjects_of([run.concepts.named(name) for name in artefacts], run.concepts)
    measure = cache(lambda model, artefact: measured(by_model[model], data, artefact))
    results = []
    for name, artefact in artefacts.items():
        found = verdicts_on(subjects[name], list(subjects.values()), classifiers)
        for model, verdict in zip(by_model, found, strict=True):
            architecture, training = model
            figures = measure(model, artefact)
            sort = "thing" if artefact in THINGS else "look" if artefact in LOOKS else "no trace"
            results.append(
                {
                    "task": data.task.name,
                    "model": architecture,
                    "trained": training,
                    "artefact": artefact,
                    "sort": sort,
                    "concept": name,
                    **figures,
                    "truth": truth(training != "without" and artefact in ARTEFACTS, **figures),
                    "said": verdict.uses,
                    "evidence": verdict.evidence,
                }
            )
    return results


def repairs(data: Planted, work: Path, methods: list[str], artefacts: list[str]) -> list[dict]:
    model = user_model.trained(data.misled, work)
    run = unspur.find(data.task.train, work / data.task.name / "fix", model=model, **_reading(data))
    results = []
    for artefact in artefacts:
        name = f"column:{artefact}=yes"
        before = measured(run.classifier(None).picture_logits, data, artefact)
        run.mark(name)
        for method in methods:
            fix = run.fix(method)
            after = measured(run.classifier(fix).picture_logits, data, artefact)
            lost = before["accuracy"] - after["accuracy"]
            results.append(
                {
                    "task": data.task.name,
                    "artefact": artefact,
                    "method": method,
                    "moved before": before["moved"],
                    "moved after": after["moved"],
                    "accuracy lost": lost,
                    "truth": "gone" if max(after["moved"], lost) < USES else "left or damaged",
                    "said": fix.checks[0].outcome,
                    "evidence": fix.checks[0].evidence,
                }
            )
        run.mark(name, undo=True)
    return results


def _reading(data: Planted) -> dict:
    return {"unit": "unit" if "unit" in data.task.rows("train") else None, "read_all": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--repairs", nargs="+", default=[])
    options = parser.parse_args()
    work = options.work.resolve()
    pairs = []
    fixes = []
    for task in load_tasks(options.folder, options.tasks):
        data = planted(task, work)
        found = pd.DataFrame(verdicts(data, work))
        found.to_csv(work / f"{task.name}.verdicts.csv", index=False)
        pairs.append(found)
        if options.repairs:
            used = found.query("model == @TUNED and truth == 'uses' and sort == 'thing'")
            made = pd.DataFrame(repairs(data, work, options.repairs, used.artefact.unique()))
            made.to_csv(work / f"{task.name}.repairs.csv", index=False)
            fixes.append(made)
    table = pd.concat(pairs, ignore_index=True)
    print(markdown(pd.crosstab([table.truth, table["sort"]], table.said)))
    print(f"\n{markdown(pd.crosstab([table.task, table.truth], table.said))}")
    if fixes:
        table = pd.concat(fixes, ignore_index=True)
        print(f"\n{markdown(pd.crosstab(table.truth, table.said))}")


if __name__ == "__main__":
    main()
