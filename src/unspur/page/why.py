"""Why one image gets its answer, before a fix and after."""

from dataclasses import replace
from typing import Any

import numpy as np

from unspur.commands.explain import explain_prediction
from unspur.concepts import titles
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.phrase import Phrase
from unspur.concepts.presence import shown
from unspur.report.cards import Cards
from unspur.report.views import Answer, Picture, Reason, Why
from unspur.run.classifier import Classifier
from unspur.run.marks_file import Mark
from unspur.run.records import RunKind
from unspur.run.rows import Rows

_CHANCES = 3
_REASONS = 4
_AGAINST = 1


def explain(
    cards: Cards, row: Rows, picture_id: int, stages: list[Classifier], marks: list[Mark]
) -> Why:
    """``stages`` are the original classifier, then any fixed one, which followed ``marks``."""
    who = "The model\N{RIGHT SINGLE QUOTATION MARK}s answer"
    if row.context.settings.kind == RunKind.NO_MODEL:
        who = "No model was given. A simple stand-in\N{RIGHT SINGLE QUOTATION MARK}s answer"
    headings = ["Before the fix", "After the fix"] if len(stages) > 1 else [who]
    answers = [
        _answer(cards, row, classifier, marks, title, stage)
        for classifier, title, stage in zip(stages, headings, ("before", "after"), strict=False)
    ]
    picture = Picture(picture_id, cards.classes[row.y[0]])
    gone = cards.evidence.unused(after_fix=True)
    change = _change(*answers, gone=gone) if len(answers) > 1 else ""
    return Why(picture, answers, change, row.context.settings.is_bottleneck)


def _answer(
    cards: Cards, row: Rows, classifier: Classifier, marks: list[Mark], title: str, stage: str
) -> Answer:
    chances = classifier.probabilities(row)
    chosen = classifier.decide(chances)[0]
    if chosen < 0:
        return Answer(title, stage, [], [], looks=False)
    order = list(dict.fromkeys([chosen, *np.argsort(-chances[0])[:_CHANCES]]))
    rivals = [cards.classes[c] for c in order[:2]]
    suspects, describing = _candidates(cards, marks, rivals)
    unused = cards.evidence.unused(after_fix=stage == "after")
    suspects = [one for one in suspects if one.name.casefold() not in unused]
    table = explain_prediction(classifier, row, cards.catalog, among=[*suspects, *describing])
    is_exact = row.context.settings.is_bottleneck
    least = max([abs(table.attrs.get("unexplained", 0)), *table.contribution.abs()]) / 4
    table = table[table.contribution.abs() > least]
    if not is_exact:  # a word that the image lacks is a reason only if the model is keyed to it
        used = {*cards.findings.concept[cards.findings.uses == "yes"], *(m.concept for m in marks)}
        used |= {one.name for one in suspects if not isinstance(one.untaught, Phrase)}
        table = table[(table.score > 0) | table.concept.isin(used)]
    return Answer(
        title,
        stage,
        [(cards.classes[c], float(chances[0, c])) for c in order],
        [_reason(cards, row, record, is_exact) for record in _largest(table)],
        looks=row.context.has_model and classifier.runs_on_pictures and bool(row.files[0]),
        used=[] if is_exact else _used_here(cards, row, after_fix=stage == "after"),
    )


def _used_here(cards: Cards, row: Rows, *, after_fix: bool) -> list[str]:
    """The estimate misses these where the model is sure of a whole class, with them or without."""
    used = map(cards.catalog.named, cards.evidence.used(after_fix=after_fix))
    things = [one for one in used if not (one.is_quantity or isinstance(one, Column))]
    return [titles.title(one) for one in things if shown(one, row)[0]]


def _candidates(
    cards: Cards, marks: list[Mark], rivals: list[str]
) -> tuple[list[Concept], list[Concept]]:
    """The marked and flagged concepts, and those that describe either class.

    Weaker findings would only fit noise. A model does not see the table's columns.
    """
    listed = cards.findings[cards.findings["class"].isin(rivals)]
    flagged = map(cards.catalog.named, listed.concept[listed.flagged])
    suspects = {one.name: one for one in (*flagged, *cards.catalog.shortcuts(marks))}
    describing = listed.concept[(listed.role == "class") & ~listed.concept.isin(suspects)].unique()
    return (
        [concept for concept in suspects.values() if not isinstance(concept, Column)],
        [one for one in map(cards.catalog.named, describing) if not isinstance(one, Column)],
    )


def _largest(table: Any) -> list[Any]:
    """The largest contributions for the answer, then the largest against it, but not alone."""
    ordered = table.sort_values("contribution", key=abs, ascending=False)
    against = ordered[ordered.contribution < 0][:_AGAINST].to_dict("records")
    in_favour = ordered[ordered.contribution > 0][: _REASONS - len(against)].to_dict("records")
    return in_favour + against if in_favour else []


def _reason(cards: Cards, row: Rows, record: Any, is_exact: bool) -> Reason:
    concept = cards.catalog.named(record["concept"])
    reason = Reason(concept.name, titles.title(concept), record["contribution"], record.get("box"))
    if concept.is_quantity:
        return replace(reason, title=titles.title(concept, high=bool(record["score"] > 0)))
    if not is_exact and record["score"] < 0:
        return replace(reason, title=f"the lack of {reason.title}")
    return replace(reason, box=reason.box or concept.boxes(row)[0], heat=cards.has_heat(concept))


def _change(before: Answer, after: Answer, *, gone: set[str]) -> str:
    """``gone`` are the concepts, in lower case, that the fix is shown to have removed."""
    if _chosen(before) == _chosen(after):
        return "The fix did not change this answer."
    change = f"Before the fix: {_in_words(before)}. After it: {_in_words(after)}."
    if before.reasons:
        leading = before.reasons[0]
        remaining = {reason.concept for reason in after.reasons}
        is_gone = leading.concept.casefold() in gone and leading.concept not in remaining
        if leading.amount > 0 and is_gone:
            change += f" “{leading.title}” is no longer among the reasons."
    return change


def _chosen(answer: Answer) -> str | None:
    """The predicted class; None if the model abstains."""
    if not answer.chances:
        return None
    class_name, _ = answer.chances[0]
    return class_name


def _in_words(answer: Answer) -> str:
    if not answer.chances:
        return "no answer"
    said = f"“{_chosen(answer)}”"
    in_favour = [reason.title for reason in answer.reasons if reason.amount > 0]
    return f"{said}, mostly for “{in_favour[0]}”" if in_favour else said
