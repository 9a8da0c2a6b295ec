"""The marks in the user's own training loop: a transform for pictures, and offsets for logits."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from unspur.errors import InputError, some
from unspur.progress import log
from unspur.repair.changes import EVERYWHERE, Change, ThingChange
from unspur.repair.edits import Edit, choose_edits
from unspur.repair.fix_input import FixInput
from unspur.repair.training_set import TrainingSet
from unspur.run.rows import Rows
from unspur.stats.moments import class_means

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 20_000


@dataclass(frozen=True, repr=False)
class Augment:
    """From a PIL image to a PIL image of the same size and mode. It follows torch's seed."""

    concepts: Sequence[str]
    things: Sequence[ThingChange]
    common_things: Sequence[ThingChange]
    """Those that most of a class has. Pasting alone would leave that class with more of them."""
    looks: Sequence[Change]

    def __call__(self, image: Image.Image) -> Image.Image:
        import torch

        if not isinstance(image, Image.Image) or image.mode not in ("RGB", "L"):
            raise InputError(
                "The transform of augment() takes a PIL image in mode RGB or L. Put it before "
                "ToTensor, and open images with .convert('RGB')."
            )
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        picture = image.convert("RGB")
        for thing in self.common_things:
            picture = thing.spotted_and_taken_out(picture, rng)
        for look in self.looks:
            direction = rng.integers(-1, 2)
            if direction > 0:
                picture = look.put_in(picture, rng)
            elif direction < 0:
                picture = look.taken_out(picture, EVERYWHERE, rng)
        for thing in self.things:
            if rng.random() < 0.5:
                picture = thing.put_in(picture, rng)
        return picture.convert(image.mode)

    def __repr__(self) -> str:
        return f"Augment({list(self.concepts)})"


def augment(given: FixInput) -> Augment:
    rows = given.rows_at_hand(_MOST_ROWS)
    edits, wanted = _edits_for_every_class(given, rows)
    concepts = [name for edit in edits for name in edit.concepts]
    if left := [name for name in wanted if name not in concepts]:
        log.warning("No edit changes %s in any picture, so use run.offsets() too.", some(left))
    things = {
        edit.change: _is_on_most_of_a_class(edit, rows)
        for edit in edits
        if isinstance(edit.change, ThingChange)
    }
    common_things = [thing for thing, is_common in things.items() if is_common]
    looks = [edit.change for edit in edits if not edit.is_thing]
    return Augment(concepts, list(things), common_things, looks)


def offsets(given: FixInput, rows: Rows) -> pd.DataFrame:
    """``log p(y | v) - log p(y)`` for labelled ``rows``, where ``v`` is what `augment` leaves.

    A thing comes and goes whole, so it needs none. Of a look, an edit changes only a part.
    """
    import pandas as pd

    edits, wanted = _edits_for_every_class(given, given.rows_at_hand(_MOST_ROWS))
    things = [name for edit in edits if edit.is_thing for name in edit.concepts]
    classes = rows.context.classes
    values = np.zeros((len(rows), len(classes)), np.float32)
    if left := [name for name in wanted if name not in things]:
        data = given.training_set(rows, rows.embeddings.astype(np.float32))
        values[:] = _log_chances(data, left) - _log_chances(data, [])
    return pd.DataFrame(values, pd.Index(rows.data.paths, name="path"), classes)


def _log_chances(data: TrainingSet, concepts: Sequence[str]) -> np.ndarray:
    """(n, k) of each class, given only these ``concepts``."""
    scores = data.marked.scores * np.isin(data.marked.names, concepts)
    return data.with_rows(data.z, data.y, scores).offset


def _edits_for_every_class(given: FixInput, rows: Rows) -> tuple[list[Edit], list[str]]:
    """The edits, and the names of all the marked concepts that go with a class.

    A transform does not see the label, so it leaves alone what some class keeps as evidence.
    """
    if not given.catalog.shortcuts(given.marks):
        run = shlex.quote(str(given.training.store.path))
        raise InputError(f"Nothing is marked as a shortcut. Run `unspur mark {run} CONCEPT` first.")
    data = given.training_set(rows, rows.embeddings.astype(np.float32))
    wanted = data.relevant(given.original.logits(rows))
    edits = choose_edits(given, rows, data, wanted).changes
    names = np.array(data.marked.names, object)[wanted].tolist()
    return [edit for edit in edits if edit.is_barred.all()], names


def _is_on_most_of_a_class(edit: Edit, rows: Rows) -> bool:
    shares = class_means(edit.has_it[:, None].astype(float), rows.y, len(rows.context.classes))
    return bool(shares.max() > 0.5)
