"""A simulated reviewer: the only way in which true groups reach the product.

It marks each card among a class's first five that shows the shortcut, and answers `teach` for
them, 40 times in all. A card shows the shortcut if its score tells the true groups apart inside
the classes, with an AUC of at least 0.8: on test rows, or in an ordinary task on training rows.
"""

from dataclasses import dataclass

import pandas as pd

import unspur
from benchmarks.findings import auc_inside_classes
from benchmarks.tasks import Task

FIRST_CARDS = 5
ANSWERS = 40
EXAMPLES = 5
SHOWS = 0.8
MOST_TEST_ROWS = 50  # of each group, for judging the cards


@dataclass(frozen=True)
class Card:
    concept: str
    class_name: str
    auc: float
    groups: set[str]
    """Those that show the concept."""


def shortcut_cards(task: Task, run: unspur.Run, first: float = FIRST_CARDS) -> list[Card]:
    """In the order of their ranks."""
    findings = run.findings.sort_values("rank", kind="stable")
    findings = findings[findings["rank"] <= first]
    if not task.artefact_class:
        return _showing(findings, run, task.rows("test").assign(path=task.files("test")))
    rows = task.rows("train").assign(path=task.files("train"))
    cards = []
    for label in rows["label"][rows["group"] != "clean"].unique():  # only these have two groups
        cards += _showing(findings[findings["class"] == label], run, rows[rows["label"] == label])
    return cards


def from_examples(run: unspur.Run, cards: list[Card], rows: pd.DataFrame) -> list[Card]:
    """In an ordinary task, mark each artefact that none of the ``cards`` shows, by five images."""
    shown = {"clean"}.union(*(card.groups for card in cards))
    made = []
    for group, members in rows[~rows["group"].isin(shown)].groupby("group"):
        name = f"my {group}"
        class_name = members["label"].iloc[0]
        run.mark(name, class_name=class_name, examples=members["path"].head(EXAMPLES).tolist())
        made.append(Card(name, class_name, float("nan"), {group}))
    return made


def _showing(findings: pd.DataFrame, run: unspur.Run, rows: pd.DataFrame) -> list[Card]:
    rows = rows.groupby(["label", "group"]).head(MOST_TEST_ROWS).reset_index(drop=True)
    scores = run.scores(rows[["path"]])
    cards = []
    for row in findings.to_dict("records"):
        area, groups = auc_inside_classes(scores[row["concept"]].to_numpy(), rows)
        if area >= SHOWS and row["role"] != "class":
            cards.append(Card(row["concept"], row["class"], area, groups))
    return cards


def review(run: unspur.Run, cards: list[Card], rows: pd.DataFrame, answers: int = ANSWERS) -> int:
    """``rows`` has the training table's ``path`` and ``group``. Returns the answers given."""
    group = dict(zip(rows["path"], rows["group"], strict=True))
    given = 0
    for card in cards:
        run.mark(card.concept, class_name=card.class_name)
    for card in {card.concept: card for card in cards}.values():
        asked = run.teach(card.concept) if run.concepts.named(card.concept).can_be_taught else []
        while asked and given < answers:
            given += len(asked)
            asked = run.teach(card.concept, {path: group[path] in card.groups for path in asked})
    return given
