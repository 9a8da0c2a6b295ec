"""The pictures of an experiment, and what a classifier answers for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.encode.stream import batches
from unspur.errors import some
from unspur.experiments.answers import SHOWN_PAIRS, answers_for, shown_picture
from unspur.experiments.editors import Pair, RegionEditor
from unspur.experiments.pilot import WorkingEdit
from unspur.experiments.study import Study
from unspur.metrics.paired import mean_difference
from unspur.progress import bar
from unspur.run.classifier import Classifier, softmax
from unspur.run.experiment_records import Experiment, ShownPicture

_CHUNK = 32
_MEMORISED = 2.5  # about how much surer a model is of its training images than of new ones


@dataclass(frozen=True)
class Answers:
    """A classifier's answers for n pictures: each (n,) class indices, and -1 for no answer."""

    plain: np.ndarray
    control: np.ndarray
    edited: np.ndarray
    control_lead: np.ndarray
    """(n,) the log-odds of the side to which the edit moves the concept, for each control."""
    edited_lead: np.ndarray


@dataclass(frozen=True)
class Result:
    """What an edit did to the answers. Each share has a 95% interval, in which a unit is one."""

    experiment: Experiment
    """Its effect is the smallest of the edit's leads: over its controls, and over no edit."""
    pairs: list[list[ShownPicture]]
    at_most: float
    """The largest share of answers that the concept could be moving, for all that was seen."""
    disturbed: float
    """The share of answers that the edit changes in any direction, beyond the control's."""
    control_changed: float
    """The share of answers that the control changes by itself."""
    control_followed: float
    """The share that it moves to the side to which the edit moves the concept."""
    is_decisive: bool
    """`WorkingEdit.is_decisive`."""
    is_independent: bool = True
    """False for an edit that a repair would make in the same way, and so may have learned."""


@dataclass(frozen=True)
class EditTrial:
    """The same pictures for every classifier, so that their results can be compared."""

    study: Study
    edit: WorkingEdit

    def run(self, classifier: Classifier) -> Result:
        rows = self.edit.rows
        plain = classifier.decide(classifier.probabilities(self.study.rows))
        parts = []
        with bar("Running experiments", len(rows)) as advance:
            for chunk in batches(rows, _CHUNK):
                pictures = [picture for row in chunk for picture in self._pair(row)]
                parts.append(classifier.picture_logits(pictures))
                advance(len(chunk))
        logits = np.concatenate(parts)
        edited, control = classifier.decide(softmax(logits)).reshape(-1, 2).T
        edited_lead, control_lead = self._leads(logits).reshape(-1, 2).T
        answers = Answers(plain[rows], control, edited, control_lead, edited_lead)
        beside = self._moved_without_it(classifier, rows, plain)
        return self.result(answers, beside, self._shown(classifier, rows, answers))

    def result(
        self, answers: Answers, beside: np.ndarray | None, pairs: list[list[ShownPicture]]
    ) -> Result:
        """``beside`` (n,) is how answers moved under `RegionEditor.same_place_without_it`."""
        rows = self.edit.rows
        units = self.study.rows.units[rows]
        y = self.study.rows.y[rows]
        plain = self._follows(answers.plain)
        control = self._follows(answers.control)
        edited = self._follows(answers.edited)

        over_control = mean_difference(edited - control, units)
        over_plain = mean_difference(edited - plain, units)
        leads = [over_control, over_plain]
        if beside is not None:
            leads.append(mean_difference(edited - plain - beside, units))
        experiment = Experiment(
            kind="add" if self.edit.adds else "remove",
            images=len(rows),
            effect=min(lead.value for lead in leads),
            low=min(lead.low for lead in leads),
            high=min(lead.high for lead in leads),
            sentence=self._sentence(plain, control, edited, beside),
            right_as_usual=float((answers.control == y).mean()),
            right_against=float((answers.edited == y).mean()),
        )

        # An answer that already follows cannot move, and nor can one whose edit failed.
        could_move = self.edit.success * float(((plain == 0) & (control == 0)).mean())
        largest = min(over_plain.high, max(over_control.high, -over_control.low))
        # On a memorised image an answer may hold, though its outputs move enough to turn a new one.
        shift = _MEMORISED * (answers.edited_lead - answers.control_lead).mean()
        would_turn = (answers.control_lead < 0) & (answers.control_lead + shift > 0)
        largest = max(largest, float(would_turn.mean()))
        control_changed = answers.control != answers.plain
        edit_changed = answers.edited != answers.plain
        return Result(
            experiment,
            pairs,
            at_most=largest / could_move if could_move else 1.0,
            disturbed=float((edit_changed.astype(int) - control_changed).mean()),
            control_changed=float(control_changed.mean()),
            control_followed=float((control > plain).mean()),
            is_decisive=self.edit.is_decisive,
            is_independent=isinstance(self.edit.editor, RegionEditor),
        )

    def _follows(self, answers: np.ndarray) -> np.ndarray:
        """(n,) 1 where an answer is on the side to which the edit moves the concept, else 0."""
        is_own_class = self.study.goes_with[answers] & (answers >= 0)
        return (is_own_class == self.edit.adds).astype(int)

    def _leads(self, logits: np.ndarray) -> np.ndarray:
        """(n,) how far the best class on that side leads the best on the other; 0 for no answer."""
        side = self.study.goes_with == self.edit.adds
        return np.nan_to_num(logits[:, side].max(axis=1) - logits[:, ~side].max(axis=1))

    def _pair(self, row: int) -> Pair:
        return self.edit.editor(row, np.random.default_rng([0, row]))

    def _moved_without_it(
        self, classifier: Classifier, rows: np.ndarray, plain: np.ndarray
    ) -> np.ndarray | None:
        """(n,) -1, 0 or 1; None unless a thing is painted out, and its class has images without."""
        editor = self.edit.editor
        if not isinstance(editor, RegionEditor) or self.edit.adds != editor.inverted:
            return None
        moved = np.zeros(len(rows), int)
        rng = np.random.default_rng(0)
        made = {at: editor.same_place_without_it(row, rng) for at, row in enumerate(rows)}
        found = {at: one for at, one in made.items() if one}
        if not found:
            return None
        sources, pictures = zip(*found.values(), strict=True)
        after = self._follows(answers_for(classifier, pictures))
        before = self._follows(plain[list(sources)])
        moved[list(found)] = after - before
        return moved

    def _shown(
        self, classifier: Classifier, rows: np.ndarray, answers: Answers
    ) -> list[list[ShownPicture]]:
        """A few controls beside their edits. If the edit leads, those in which it does."""
        lead = self._follows(answers.edited) - self._follows(answers.control)
        order = np.argsort(-lead, kind="stable") if lead.mean() > 0.05 else np.arange(len(rows))
        caption = "put in" if self.edit.adds else "taken out"
        shown = []
        for at in order[:SHOWN_PAIRS]:
            edited, control = self._pair(rows[at])
            shown.append(
                [
                    shown_picture(control, "control", answers.control[at], classifier),
                    shown_picture(edited, caption, answers.edited[at], classifier),
                ]
            )
        return shown

    def _sentence(
        self, plain: np.ndarray, control: np.ndarray, edited: np.ndarray, beside: np.ndarray | None
    ) -> str:
        adds = self.edit.adds
        action, sham = self.edit.editor.in_words(adds)
        names: Sequence[str] = np.array(self.study.rows.context.classes)[
            self.study.goes_with == adds
        ].tolist()
        called = some(names, 3) if len(names) <= 3 else "another class"
        sentence = (
            f"{action} {len(edited)} images {'without' if adds else 'with'} it made the model "
            f"answer {called} for {edited.sum()} of them; with {sham}, for {control.sum()}"
        )
        if plain.any():
            sentence += f"; unedited, for {plain.sum()}"
        if beside is not None and beside.sum() > 0:
            sentence += f". Painting out the same place where it is absent moved {beside.sum()}"
        return f"{sentence}."
