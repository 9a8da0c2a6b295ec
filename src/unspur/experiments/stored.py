"""A verdict is about one definition of a concept and one model, and lapses with either."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from unspur.cache import digest
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.errors import InputError
from unspur.run.experiment_records import Verdict
from unspur.run.records import BottleneckState, Experiments, Summary

if TYPE_CHECKING:
    import pandas as pd

_LAPSED = "The concept or the model has changed since it was tested. Run `unspur probe` again."


def what_is_tested(concept: Concept) -> str:
    """`Verdict.tested`, for the run's own model as it is now."""
    store = concept.sources.context.store
    summary = store.read(Summary)
    model = f"{summary.stamp} {summary.inputs} {store.version(BottleneckState)}"
    examples = [mark.examples for mark in store.marks() if concept.is_covered_by(mark)]
    return digest(model, concept.definition, repr(sorted(set(filter(None, examples)))))


def has_lapsed(verdict: Verdict, catalog: Catalog) -> bool:
    """One that does not record what it tested stands, as there is no telling."""
    if verdict.tested is None:
        return False
    try:
        return verdict.tested != what_is_tested(catalog.named(verdict.concept))
    except InputError:  # the concept is gone
        return True


def as_of_now(verdict: Verdict, catalog: Catalog) -> Verdict:
    """``unknown`` in place of a verdict that has lapsed."""
    return Verdict(verdict.concept, "unknown", _LAPSED) if has_lapsed(verdict, catalog) else verdict


def current_experiments(catalog: Catalog) -> Experiments:
    """The stored experiments, with each verdict `as_of_now`."""
    stored = _stored(catalog)
    verdicts = {name: as_of_now(verdict, catalog) for name, verdict in stored.verdicts.items()}
    return replace(stored, verdicts=verdicts)


def has_lapsed_verdicts(catalog: Catalog) -> bool:
    return any(has_lapsed(verdict, catalog) for verdict in _stored(catalog).verdicts.values())


def with_current_verdicts(findings: pd.DataFrame, catalog: Catalog) -> pd.DataFrame:
    """A copy of the stored findings, in which no verdict has lapsed."""
    stored = _stored(catalog).verdicts
    current = {name: as_of_now(verdict, catalog) for name, verdict in stored.items()}
    lapsed = {name: verdict for name, verdict in current.items() if verdict is not stored[name]}
    return Experiments(lapsed, []).written_into(findings)


def _stored(catalog: Catalog) -> Experiments:
    return catalog.sources.context.store.optional(Experiments) or Experiments({}, [])
