"""Find, mark, fix, evaluate, export and check, through the calls that a user makes."""

from pathlib import Path

import numpy as np
import pandas as pd

from unspur.api import Run, find
from unspur.data.images import open_image
from unspur.demos import leaves
from unspur.demos.network import load_network, network_logits
from unspur.demos.simulated_user import card_of_the_ruler
from unspur.demos.story import Demo
from unspur.files import StrPath
from unspur.metrics.accuracy import SMALLEST_CELL, Scores, score
from unspur.run.classifier import softmax


def demo(
    out: StrPath = "unspur-demo",
    *,
    train_size: int = 200,
    val_size: int = 100,
    test_size: int = 160,
    seed: int = 0,
) -> Demo:
    """Plant a shortcut in part of one class, train a network on it, then find it and remove it.

    ``out`` is left with ``train/``, ``val/``, ``test/``, ``test.csv``, ``answers.csv``, the network
    in ``model/`` with its ``predictions.csv``, ``run/``, and the exported network in ``repaired/``.
    It must be new, empty, or an earlier demo's. ``seed`` decides the pictures and the network.
    """
    out = Path(out).expanduser()
    drawn = leaves.write(
        out, train_size=train_size, val_size=val_size, test_size=test_size, seed=seed
    )
    test = out / "test.csv"
    run = find(out / "train", out / "run", model=out / "model")

    run.fix("zero-shot")
    zero_shot = run.evaluate(test).after

    card = _look_at_the_cards(run, out, drawn[drawn.split == "train"])
    marked = None
    rank = None
    if card is not None:
        marked = card["concept"]
        rank = int(card["rank"])
        run.mark(marked, reason="A ruler is not a disease (simulated user).")
    fix = run.fix()
    evaluation = run.evaluate(test)
    repaired = run.export(out / "repaired")
    assert zero_shot is not None and evaluation.control is not None
    return Demo(
        out=out,
        run=run,
        marked=marked,
        rank=rank,
        fix=fix,
        before=evaluation.before,
        zero_shot=zero_shot,
        no_marks=evaluation.control,
        after=_score_without_unspur(repaired, test),
        check_before=run.check(test, model=out / "model"),
        check_after=run.check(test, model=repaired),
    )


def _look_at_the_cards(run: Run, out: Path, drawn: pd.DataFrame) -> pd.Series | None:
    cards = run.findings.sort_values("priority")
    paths = drawn.path.str.removeprefix("train/")
    scores = run.scores(out / "train").set_index("path").loc[paths]
    return card_of_the_ruler(cards, scores, drawn)


def _score_without_unspur(model: Path, table: Path) -> Scores:
    """timm opens the exported folder and runs it, so the figures are those of what is shipped."""
    test = pd.read_csv(table)
    pictures = [open_image(table.parent / path) for path in test.path]
    logits = network_logits(load_network(model), pictures)
    y = np.array([leaves.CLASSES.index(label) for label in test.label])
    return score(
        y,
        softmax(logits),
        leaves.CLASSES,
        groups=test.group.to_numpy(),
        smallest_cell=SMALLEST_CELL,
    )
