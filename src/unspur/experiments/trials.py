"""The pictures of an experiment, and what a classifier answers for them."""

from __future__ import annotations

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from unspur.errors import some
from unspur.experiments.editors import RegionEditor
from unspur.experiments.study import Study, WorkingEdit
from unspur.experiments.whole_picture import unfamiliar_view
from unspur.progress import bar
from unspur.run.classifier import Classifier, softmax
from unspur.run.experiment_records import Experiment, ShownPicture

Z = 1.96
FEWEST_EXCEPTIONS = 6

_CHUNK = 32
_SHOWN_PAIRS, _SHOWN_SIDE = 3, 192


@dataclass(frozen=True)
class Result:
    experiment: Experiment
    pairs: list[list[ShownPicture]]
    differences: np.ndarray | None = None
    """For an edit, (n,) of -1, 0 or 1: how each image's answer followed the concept. None if the
    controls themselves changed most answers, which leaves the edit nothing to show."""
    is_independent: bool = True
    """False for an edit that a repair would make in the same way, and so may have learned."""


class Trial(ABC):
    """The same pictures for every classifier, so that their results can be compared."""

    @abstractmethod
    def run(self, classifier: Classifier) -> Result: ...


@dataclass(frozen=True)
class EditTrial(Trial):
    """Edit the usual images on one side, and compare with the control of each edit."""

    study: Study
    edit: WorkingEdit

    def run(self, classifier: Classifier) -> Result:
        study, adds = self.study, self.edit.adds
        rows = np.flatnonzero((study.shown != adds) & ~study.is_exception)
        rows = rows if len(rows) else np.flatnonzero(study.shown != adds)
        answers = np.empty((len(rows), 2), int)
        with bar("Running experiments", len(rows)) as advance:
            for start in range(0, len(rows), _CHUNK):
                pairs = [self._pair(row) for row in rows[start : start + _CHUNK]]
                found = answers_for(classifier, [picture for pair in pairs for picture in pair])
                answers[start : start + _CHUNK] = found.reshape(-1, 2)
                advance(len(pairs))
        edited, control = (np.r_[study.goes_with, False][answers] == adds).T
        differences = edited.astype(int) - control
        right = answers == study.rows.y[rows, None]
        sentence = self._sentence(len(rows), int(edited.sum()), int(control.sum()))
        experiment = Experiment(
            "add" if adds else "remove",
            len(rows),
            *paired_interval(differences),
            sentence,
            right_as_usual=float(right[:, 1].mean()),
            right_against=float(right[:, 0].mean()),
        )
        captions = ("put in" if adds else "taken out", "control")
        first = np.argsort(-differences * (experiment.effect > 0.05), kind="stable")[:_SHOWN_PAIRS]
        shown = [
            [
                shown_picture(picture, caption, answer, classifier)
                for picture, caption, answer in zip(
                    self._pair(rows[at]), captions, answers[at], strict=True
                )
            ][::-1]
            for at in first
        ]
        usable = differences if control.mean() < 0.5 else None
        return Result(experiment, shown, usable, isinstance(self.edit.editor, RegionEditor))

    def _pair(self, row: int) -> tuple[Image.Image, Image.Image]:
        return self.edit.editor(row, np.random.default_rng([0, row]))

    def _sentence(self, count: int, edited: int, control: int) -> str:
        adds = self.edit.adds
        action, sham = self.edit.editor.in_words(adds)
        names = np.array(self.study.rows.context.classes)[self.study.goes_with == adds]
        called = some(names, 3) if len(names) <= 3 else "another class"
        return (
            f"{action} {count} images {'without' if adds else 'with'} it made the model answer "
            f"{called} for {edited} of them; with {sham}, for {control}."
        )


@dataclass(frozen=True)
class ExceptionTrial(Trial):
    """Compare the exceptions with usual images of their own classes.

    The model has seen them all in training, so it is shown an unfamiliar view of each.
    """

    study: Study

    @property
    def is_possible(self) -> bool:
        return len(self._rows) >= 2 * FEWEST_EXCEPTIONS

    def run(self, classifier: Classifier) -> Result:
        rows, study = self._rows, self.study
        answers = np.empty((len(rows), 2), int)
        for start in range(0, len(rows), _CHUNK):
            pictures = map(study.rows.picture, rows[start : start + _CHUNK])
            views = [unfamiliar_view(picture, side) for picture in pictures for side in (0, 1)]
            answers[start : start + _CHUNK] = answers_for(classifier, views).reshape(-1, 2)
        y, is_exception = study.rows.y[rows], study.is_exception[rows]
        right = (answers == y[:, None]).mean(axis=1)
        how = " Each was mirrored and turned a little, so that the model could not recall it."
        experiment = compare_exceptions(right, y, is_exception, how)
        pairs: list[list[ShownPicture]] = []
        for at in sorted(np.flatnonzero(is_exception), key=lambda at: right[at])[:_SHOWN_PAIRS]:
            usual = np.flatnonzero(~is_exception & (y == y[at]))
            both = usual[len(pairs) % len(usual)], at
            pairs.append(
                [
                    shown_picture(
                        unfamiliar_view(study.rows.picture(rows[i]), 0),
                        f"{classifier.context.classes[y[i]]}, "
                        f"{'with' if study.shown[rows[i]] else 'without'} it",
                        answers[i, 0],
                        classifier,
                    )
                    for i in both
                ]
            )
        return Result(experiment, pairs)

    @property
    def _rows(self) -> np.ndarray:
        """The rows of the classes that have both exceptions and usual images."""
        y, is_exception = self.study.rows.y, self.study.is_exception
        both = np.intersect1d(y[is_exception], y[~is_exception])
        rows = np.flatnonzero(np.isin(y, both))
        enough = min(is_exception[rows].sum(), (~is_exception[rows]).sum()) >= FEWEST_EXCEPTIONS
        return rows if enough else rows[:0]


def compare_exceptions(
    right: np.ndarray, y: np.ndarray, is_exception: np.ndarray, how: str = ""
) -> Experiment:
    """``right`` (n,) is from 0 to 1. Usual images are weighted to match the exceptions' classes."""
    count, k = int(is_exception.sum()), y.max() + 1
    mix = np.bincount(y[is_exception], minlength=k) / count
    weights = (mix / np.bincount(y[~is_exception], minlength=k).clip(1))[y[~is_exception]]
    usual, against = float(weights @ right[~is_exception]), float(right[is_exception].mean())
    variance = 0.0
    for share, n in ((usual, 1 / (weights @ weights)), (against, count)):  # Agresti and Caffo
        smoothed = (share * n + 1) / (n + 2)
        variance += smoothed * (1 - smoothed) / (n + 2)
    effect, reach = usual - against, Z * float(np.sqrt(variance))
    sentence = (
        f"The model was right on {against:.0%} of {count} exceptions, and on {usual:.0%} of usual "
        f"images of the same classes.{how}"
    )
    low, high = max(effect - reach, -1.0), min(effect + reach, 1.0)
    return Experiment("exceptions", count, effect, low, high, sentence, usual, against)


def paired_interval(differences: np.ndarray) -> tuple[float, float, float]:
    """The mean of (n,) differences of -1, 0 or 1, with Agresti and Min's 95% interval."""
    n, lead = len(differences) + 2, float(differences.sum())
    reach = Z * float(np.sqrt(np.abs(differences).sum() + 1 - lead**2 / n)) / n
    effect = float(differences.mean())
    return effect, max(min(lead / n - reach, effect), -1.0), min(max(lead / n + reach, effect), 1.0)


def answers_for(classifier: Classifier, pictures: Sequence[Image.Image]) -> np.ndarray:
    """(n,) class indices, and -1 for no answer."""
    return classifier.decide(softmax(classifier.picture_logits(pictures)))


def shown_picture(
    picture: Image.Image, caption: str, answer: int, classifier: Classifier
) -> ShownPicture:
    small, jpeg = picture.copy(), io.BytesIO()
    small.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    small.save(jpeg, "JPEG", quality=80)
    name = [*classifier.context.classes, "no answer"][answer]
    return ShownPicture(caption, name, base64.b64encode(jpeg.getvalue()).decode())


def trials_for(study: Study) -> list[Trial]:
    """Every experiment that can be made with the rows of ``study``."""
    trials: list[Trial] = [EditTrial(study, edit) for edit in study.working_edits(blended=False)]
    exceptions = ExceptionTrial(study)
    return [*trials, exceptions] if exceptions.is_possible else trials
