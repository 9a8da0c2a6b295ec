"""``find``: make a run, and rank what goes with each class."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from unspur.commands import new_run
from unspur.commands.output_check import check_training_outputs
from unspur.commands.probe import probe_flagged
from unspur.concepts.catalog import Catalog
from unspur.concepts.column import Column
from unspur.concepts.concept import Concept
from unspur.concepts.image_features import encode_with_patches
from unspur.concepts.measurement import Measurement
from unspur.concepts.phrase import Phrase, sample_vocabulary
from unspur.concepts.taught import Taught
from unspur.concepts.vocabulary import is_default, listed
from unspur.data.class_names import named_classes, read_class_order
from unspur.data.dataset import read_data, training_classes
from unspur.data.measure import MEASUREMENTS
from unspur.data.outputs import OutputLayout
from unspur.data.predictions import output_names
from unspur.data.reading import ReadingOptions
from unspur.detect.audit import Audit
from unspur.detect.conclusions import conclusions, on_small_classes
from unspur.detect.cost import with_costs
from unspur.detect.findings import COLUMNS, by_priority
from unspur.detect.patterns import find_patterns, keep_marked_patterns
from unspur.detect.ranking import Pick
from unspur.detect.roles import Discovered
from unspur.errors import InputError, some
from unspur.experiments.stored import current_experiments
from unspur.files import StrPath
from unspur.kinds import concept_catalog, original_classifier
from unspur.progress import log
from unspur.run import sampling
from unspur.run.priority import by_rank
from unspur.run.records import Experiments, Findings, RunKind
from unspur.run.rows import Rows
from unspur.run.store import RunStore
from unspur.run.training_data import TrainingData
from unspur.run.validation import keep_validation, read_validation

_SEARCH_ROWS = 10_000


def find_shortcuts(
    data: Any,
    out: StrPath,
    *,
    predictions: Any,
    model: Any,
    model_classes: Any,
    transform: Any,
    loader: Any,
    trust_outputs: bool,
    columns: Sequence[str] | None,
    phrases: Sequence[str] | None,
    vocabulary: StrPath | Sequence[str] | None,
    ranking: str,
    read_all: bool,
    embeddings: Any,
    val: Any,
    reading: ReadingOptions,
    architecture: str | None = None,
    **options: Any,
) -> TrainingData:
    """See `unspur.find`. ``options`` are for `new_run.start`."""
    if predictions is not None and model is not None:
        raise InputError("Give --predictions or --model, not both.")
    if ranking not in ("shortcuts", "holmex"):
        raise InputError(f"There is no ranking {ranking!r}. Use 'shortcuts' or 'holmex'.")
    asked = listed([], phrases) if phrases else []
    words = listed(vocabulary, phrases)
    model_classes = None if model_classes is None else read_class_order(model_classes)

    def known_names() -> list[str]:
        told = [*named_classes(options["class_names"]), *(model_classes or ())]
        if model is not None and not model_classes:
            from unspur.models.loading import model_labels

            told += model_labels(model) or ()
        return told if predictions is None else [*told, *output_names(predictions)]

    source = data
    data = read_data(source, embeddings=embeddings, known_names=known_names, **reading)
    if model is not None:
        from unspur.models.loading import load_model

        model = load_model(
            model,
            classes=training_classes(data),
            layout=OutputLayout(target=data.reading.target, exclusive=data.exclusive),
            architecture=architecture,
            model_classes=model_classes,
            transform=transform,
            loader=loader,
        )
    keep_marked_patterns(RunStore(out))
    with new_run.start(
        data,
        out,
        kind=_kind(predictions, model),
        words=None if is_default(words) else words,
        predictions=predictions,
        model=model,
        model_classes=None if predictions is None else model_classes,
        **options,
    ) as (training, rows):
        if not trust_outputs and training.context.has_table:
            check_training_outputs(rows)
        _warn_of_single_units(rows)
        held_out = read_validation(rows, source, val, predictions)
        catalog = concept_catalog(training)
        named = dict.fromkeys([columns] if isinstance(columns, str) else columns or ())
        fields = [Column(Column.PREFIX + name, catalog.sources) for name in named]
        values = [value for field in fields for value in field.expand(rows)]
        search = _Search(catalog, words, asked, values)

        read = _read_enough(training, rows, search, everything=read_all, trust=trust_outputs)
        patterns = find_patterns(read, catalog)
        audit = search.audit(read, patterns.found)
        if ranking == "holmex":
            picks = audit.by_holmex()
        else:
            picks = audit.truly_named(asked, every_value=held_out is not None)
        table = _table(training, audit, picks)
        flagged_by_data = table.concept[table.flagged].unique().tolist()
        training.store.commit(sample_vocabulary(training.rows))
        if held_out is not None:
            encode_with_patches(held_out)
            table = _with_validation(table, keep_validation(held_out), training, catalog)
        _warn_of_unmeasured(table, asked, training.store)
        faults = [*conclusions(rows, read, fields), *on_small_classes(patterns.small_classes)]
        _store_findings(
            Findings(table, faults, flagged_by_data),
            training,
            catalog,
            keep_ranks=ranking == "holmex",
        )
    return training


def _kind(predictions: Any, model: Any) -> RunKind:
    if predictions is not None:
        return RunKind.TABLE
    return RunKind.NO_MODEL if model is None else RunKind.MODEL


def _warn_of_single_units(rows: Rows) -> None:
    """Nothing can be flagged in such a class, which would pass for a clean result."""
    if not rows.has_units:
        return
    classes = rows.context.classes
    single = [name for c, name in enumerate(classes) if np.ptp(rows.units[rows.y == c]) == 0]
    if single:
        log.warning(
            "--unit %s has one value in all of %s, so no link there can be told from chance. Name "
            "a finer column, such as a patient's, or audit this one with --column.",
            rows.context.settings.unit,
            some(single),
        )


def search(training: TrainingData, concept: Concept) -> pd.DataFrame:
    """A row for each class, for the concept or for each of its values."""
    rows = training.sample(_SEARCH_ROWS)
    if isinstance(concept, Phrase):
        audit = Audit(rows, [concept.name], [])
    elif concept.can_be_taught and concept.own_level is not None:
        scores = concept.expand()[0].scores(rows)[:, None] - concept.own_level
        audit = Audit(rows, [], [], Discovered([concept.name], scores, 1, np.zeros(1, bool)))
    else:
        audit = Audit(rows, [], concept.expand())
    cells = np.ndindex(len(training.context.classes), len(audit.names))
    table = _table(training, audit, [audit.ranking.pick(c, j) for c, j in cells])[COLUMNS]
    if not isinstance(concept, Taught):
        table = _as_listed(table, training.store.read(Findings).table)
    return current_experiments(concept_catalog(training)).written_into(table)


@dataclass(frozen=True)
class _Search:
    """What ``find`` looks for, besides measurements and patterns."""

    catalog: Catalog
    words: list[str]
    asked: list[str]
    """Those of the ``words`` that the user added, which are always listed."""
    column_values: list[Concept]

    def audit(self, rows: Rows, patterns: Discovered | None = None) -> Audit:
        measured = () if rows.measurements is None else MEASUREMENTS
        measurements = [self.catalog.named(Measurement.PREFIX + name) for name in measured]
        pixels = [value for measurement in measurements for value in measurement.expand(rows)]
        return Audit(rows, self.words, [*pixels, *self.column_values], patterns)


def _read_enough(
    training: TrainingData, rows: Rows, search: _Search, *, everything: bool, trust: bool
) -> Rows:
    """Read more of each class until no link is left in doubt, and store the rows that were read."""
    for step, numbers in enumerate(sampling.rounds(rows, everything=everything)):
        encode_with_patches(rows.take(numbers))
        read = training.read(rows, numbers)
        if step == 0 and not trust and training.context.has_model:
            check_training_outputs(read.rows)
        if len(numbers) == len(rows):
            break
        audit = search.audit(read.rows)
        if audit.is_settled(audit.best(search.asked)):
            break
    training.save(rows, read)
    if len(numbers) < len(rows):
        log.info(
            "Read %s of %s images, so shares are estimates. --all reads every one.",
            f"{len(numbers):,}",
            f"{len(rows):,}",
        )
    return read.rows


def _table(training: TrainingData, audit: Audit, picks: Sequence[Pick]) -> pd.DataFrame:
    return audit.table(picks, training.counts if training.is_sample(audit.rows) else None)


def _with_validation(
    table: pd.DataFrame, val: Rows, training: TrainingData, catalog: Catalog
) -> pd.DataFrame:
    if training.context.settings.kind == RunKind.NO_MODEL:
        return table
    original = original_classifier(training)
    right = original.decide(original.probabilities(val)) == val.y
    return with_costs(table, val, right, catalog)


def _store_findings(
    findings: Findings,
    training: TrainingData,
    catalog: Catalog,
    *,
    keep_ranks: bool,
) -> None:
    """With a model, every flagged concept is tested, and the verdicts have a say in the order."""
    table = findings.table

    def ordered(experiments: Experiments) -> Findings:
        rows = by_rank(table[COLUMNS]) if keep_ranks else by_priority(table, experiments.verdicts)
        return replace(findings, table=experiments.written_into(rows))

    store = training.store
    store.commit(ordered(Experiments({}, [])))
    if training.context.has_model:
        probe_flagged(original_classifier(training), catalog)
    if experiments := store.optional(Experiments):
        store.commit(ordered(experiments))


def _as_listed(table: pd.DataFrame, findings: pd.DataFrame) -> pd.DataFrame:
    """A search's rows, with what only the whole run can say of those that are findings."""
    keys = ["class", "concept"]
    judged = ["flagged", "role", "priority", "cost", "cost_evidence"]
    found = table[keys].merge(findings.drop_duplicates(keys), on=keys, how="left")
    is_listed = found["priority"].notna()
    table = table.copy()
    for name in judged:
        table[name] = found[name].where(is_listed, table[name])
    return table.astype({"flagged": bool})


def _warn_of_unmeasured(table: pd.DataFrame, asked: list[str], store: RunStore) -> None:
    unseen = set(table["concept"][table["role"] == "unseen"])
    for phrase in asked:
        if phrase in unseen:
            command = shlex.join(["unspur", "teach", str(store.path), phrase])
            log.warning(
                "The encoder cannot measure %r in these images, so nothing is known of it. Teach "
                "it which images show it: %s",
                phrase,
                command,
            )
