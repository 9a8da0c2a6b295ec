"""The whole loop with a simulated reviewer, on a fine-tuned ResNet-18, beside its controls.

    python -m benchmarks.reviewed FOLDER --work DIR [--tasks NAME...] [--rows NAME...] [--seeds N]

DIR keeps the models, the runs and every result, so a second call only adds what is missing. A
repaired model is scored from its export, by timm alone.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import unspur
from benchmarks import user_model
from benchmarks.clarc import clarc
from benchmarks.reviewer import ANSWERS, from_examples, review, shortcut_cards
from benchmarks.tasks import Task, load_tasks, markdown
from unspur.evaluate.controls import without_marks
from unspur.run.records import Experiments

SEEDED = ("default", "held-out", "fine-tune", "retrained", "fair-data", "table")
_WITH_VAL = "with-val"
_MEASURES = {
    "worst": "Worst group",
    "mean": "Mean group",
    "usual": "Each class's usual group: in an ordinary task, the clean images",
    "gap": "The other groups, below that",
}


class Loop:
    """One task. Each public method is a row of the results."""

    def __init__(self, task: Task, work: Path) -> None:
        self.task = task
        self.work = work
        self.rows = user_model.training_rows(task)
        self.home = work / "runs" / task.name
        self.home.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(dir=self.home)
        self.scratch = Path(self._scratch.name)

    # The user's own model.

    def unrepaired(self, seed):
        return self._scored(self._trained("train")) | self._verdict("train")

    def default(self, seed):
        return self._fixed(self._reviewed("train"), "auto", seed)

    def held_out(self, seed):
        """The default, in a run that was given the task's held-out images."""
        return self._fixed(self._reviewed(_WITH_VAL), "auto", seed)

    def fine_tune(self, seed):
        return self._fixed(self._reviewed("train"), "fine-tune", seed)

    def last_layer(self, seed):
        return self._fixed(self._reviewed("train"), "last-layer", seed)

    def no_marks(self, seed):
        """The control of `evaluate`: the default's own training, with nothing marked."""
        run = self._reviewed("train")
        control = without_marks(run.fix(seed=seed), run.classifier(None), run.concepts)
        return self._scored(control.module().eval())

    def pointless_mark(self, seed):
        run = self._copy("train")
        run.mark("umbrella")
        return self._fixed(run, "auto", seed)

    def wrong_mark(self, seed):
        """The first card that does not show the shortcut."""
        run = self._copy("train")
        right = [card.concept for card in self._cards("train")]
        others = run.findings[~run.findings.concept.isin(right)].sort_values("rank", kind="stable")
        run.mark(others.concept.iloc[0])
        return self._fixed(run, "auto", seed)

    def traceless_mark(self, seed):
        """A column that follows the largest class, and leaves no trace in the pictures."""
        run = self._copy("train")
        run.mark("column:site")
        return self._fixed(run, "auto", seed)

    def vague_mark(self, seed):
        """The task's phrase, or else its five examples, with no card and no answers."""
        run = self._copy("train")
        for concept, class_name in self.task.marks:
            run.mark(concept, class_name=class_name)
        if not self.task.marks:
            run.mark("examples", examples=self.task.examples)
        return self._fixed(run, "auto", seed)

    def by_examples(self, seed):
        """In an ordinary task: no card, but five examples of each artefact, and the answers."""
        run = self._copy("train")
        review(run, from_examples(run, [], self.rows), self.rows)
        return self._fixed(run, "auto", seed)

    def retrained(self, seed):
        """The standard recipe from ImageNet weights, with the run's transform and offsets."""
        run = self._reviewed("train")
        marks = {"augment": run.augment(), "offsets": run.offsets()}
        return self._scored(user_model.fine_tuned(self.task, **marks, seed=seed))

    # Retraining with what a user does not have, and the nearest peer.

    def fair_data(self, seed):
        if seed:
            return self._scored(user_model.fine_tuned(self.task, "fair", seed=seed))
        return self._scored(self._trained("fair")) | self._verdict("fair")

    def groups_balanced(self, seed):
        return self._scored(self._trained("balanced"))

    def p_clarc(self, seed):
        return self._clarc("p")

    def rr_clarc(self, seed):
        return self._clarc("rr")

    def zero_shot(self, seed):
        return self._fixed(self._copy("train"), "zero-shot", seed)

    # From a table of the task's own outputs.

    def table(self, seed):
        return self._fixed(self._reviewed("table"), "auto", seed)

    def table_no_answers(self, seed):
        return self._fixed(self._reviewed("table", answers=0), "auto", seed)

    def table_no_marks(self, seed):
        return self._fixed(self._copy("table"), "auto", seed)

    def table_true_column(self, seed):
        table = self.home / "column.csv"
        self.rows.rename(columns={"group": "truth"}).to_csv(table, index=False)
        run = self._find(table, "column", predictions=self.task.logits)
        run.mark("column:truth")
        return self._fixed(run, "auto", seed)

    def _trained(self, rows):
        return user_model.load(user_model.trained(self.task, self.work, rows))

    def _find(self, table, name, **model):
        shutil.rmtree(self.home / name, ignore_errors=True)
        unit = "unit" if "unit" in self.rows else None
        return unspur.find(table, self.home / name, unit=unit, **model)

    def _audited(self, audited):
        """The run of ``find`` on the biased rows, for a model's name or for ``table``."""
        if (self.home / audited / "run.json").exists():
            return unspur.Run(self.home / audited)
        table = self.home / "train.csv"
        is_largest = self.rows["label"] == self.rows["label"].mode()[0]
        is_exception = np.random.default_rng(0).random(len(self.rows)) < 0.05
        site = np.where(is_largest ^ is_exception, "A", "B")
        self.rows.drop(columns="group").assign(site=site).to_csv(table, index=False)
        if audited == "table":
            return self._find(table, audited, predictions=self.task.logits)
        if audited == _WITH_VAL:
            val = self.task.train.with_name(f"{self.task.name}.val.csv")
            rows = self.task.rows(val).assign(path=self.task.files(val)).drop(columns="group")
            return self._find(
                table, audited, model=user_model.trained(self.task, self.work), val=rows
            )
        return self._find(table, audited, model=user_model.trained(self.task, self.work, audited))

    def _copy(self, audited):
        copy = self.scratch / "trial"
        shutil.rmtree(copy, ignore_errors=True)
        return unspur.Run(shutil.copytree(self._audited(audited).path, copy))

    def _cards(self, audited):
        return shortcut_cards(self.task, self._audited(audited))

    def _reviewed(self, audited, answers=ANSWERS):
        run = self._copy(audited)
        cards = self._cards(audited)
        if self.task.artefact_class:
            cards += from_examples(run, cards, self.rows)
        review(run, cards, self.rows, answers)
        return run

    def _verdict(self, audited):
        cards = self._cards(audited)
        if not cards:
            return {}
        run = self._audited(audited)
        concept = cards[0].concept
        found = run.store.optional(Experiments)
        tested = found.verdicts.get(concept) if found else None
        verdict = tested or run.probe(concept).verdicts[0]
        return {"card": concept, "uses": verdict.uses, "effect": 100 * (verdict.effect or 0)}

    def _fixed(self, run, method, seed):
        start = time.perf_counter()
        fix = run.fix(method, seed=seed)
        about = {"method": fix.method, "seconds": time.perf_counter() - start}
        about["said"] = {check.concept: check.outcome for check in fix.checks}
        print(self.task.name, fix, *fix.reasons, sep="\n", file=sys.stderr, flush=True)
        if run.kind == "table" or method == "zero-shot":
            outputs = self.task.logits if run.kind == "table" else None
            chosen = run.predict(self.task.test, predictions=outputs).prediction
            return about | self._figures(pd.Index(self.task.classes).get_indexer(chosen))
        out = self.scratch / "export"
        shutil.rmtree(out, ignore_errors=True)
        return about | self._scored(user_model.load(run.export(out)))

    def _clarc(self, method):
        """It is given the true groups, and the default strength of `clarc`."""
        images = user_model.normalised(user_model.pixels(self.rows["path"], self.task.side))
        labels = torch.tensor(pd.Index(self.task.classes).get_indexer(self.rows["label"]))
        concept = torch.tensor(self.rows["group"].isin(self._cards("train")[0].groups).to_numpy())
        return self._scored(clarc(self._trained("train"), images, labels, concept, method=method))

    def _scored(self, model):
        return self._figures(user_model.test_logits(model, self.task).argmax(axis=1))

    def _figures(self, chosen):
        test = self.task.rows("test").assign(right=chosen == self.task.y("test"))
        cells = 100 * test.groupby(["label", "group"])["right"].mean()
        is_usual = cells.index.isin(self._usual)
        usual = cells[is_usual].mean()
        gap = usual - cells[~is_usual].mean()
        figures = {"worst": cells.min(), "mean": cells.mean(), "usual": usual, "gap": gap}
        return figures | {"groups": cells.groupby("group").mean().to_dict()}

    @cached_property
    def _usual(self):
        """The (label, group) cells that are each class's commonest in training."""
        return list(self.rows.groupby("label")["group"].agg(lambda x: x.mode()[0]).items())


ROWS = [name.replace("_", "-") for name in vars(Loop) if not name.startswith("_")]


def results(tasks: list[Task], work: Path, rows: list[str], seeds: int) -> Iterator[dict]:
    for task in tasks:
        loop = Loop(task, work)
        for row in rows:
            for seed in range(seeds if row in SEEDED else 1):
                file = loop.home / f"{row}.{seed}.json"
                if not file.exists():
                    found = getattr(loop, row.replace("-", "_"))(seed)
                    file.write_text(json.dumps({"task": task.name, "row": row} | found))
                    print(file.read_text(), file=sys.stderr, flush=True)
                yield json.loads(file.read_text())


def report(table: pd.DataFrame) -> None:
    for measure, title in _MEASURES.items():
        wide = table.pivot_table(measure, "row", "task", sort=False)
        print(f"{title}\n\n{markdown(wide.assign(mean=wide.mean(axis=1, skipna=False)))}\n")
    by_group = pd.json_normalize(table["groups"].tolist()).groupby([table.task, table.row]).mean()
    print(f"Each group, over the classes\n\n{markdown(by_group)}\n")
    if "effect" in table:
        tested = table.dropna(subset="effect")[["task", "row", "card", "uses", "effect", "gap"]]
        agreement = tested["effect"].corr(tested["gap"], "spearman")
        print(f"{markdown(tested)}\n\nRank correlation of effect and test gap: {agreement:.2f}\n")
    if "said" in table and "unrepaired" in set(table.row):
        before = table[table.row == "unrepaired"].set_index("task")["gap"]
        fixes = table.dropna(subset="said")
        removed = fixes[["removed" in said.values() for said in fixes["said"]]]
        false = np.abs(removed["gap"].to_numpy()) > before[removed["task"]].abs().to_numpy() / 2
        print(f"Of {len(fixes)} fixes, {len(removed)} said removed.")
        print(f"Of those, {false.sum()} had not halved the test gap.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+")
    parser.add_argument("--rows", nargs="+", default=ROWS, choices=ROWS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--architecture", default=Task.architecture, help="give it its own DIR")
    options = parser.parse_args()
    tasks = load_tasks(options.folder, options.tasks)
    tasks = [replace(task, architecture=options.architecture) for task in tasks]
    report(pd.DataFrame(results(tasks, options.work.resolve(), options.rows, options.seeds)))


if __name__ == "__main__":
    main()
