"""``fix --method fine-tune``: train the user's own model further, below its last layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from unspur.cache import digest
from unspur.classifiers.base import Classifier
from unspur.classifiers.repaired_model import FineTuned
from unspur.concepts.moments import balanced
from unspur.concepts.presence import cut
from unspur.errors import InputError
from unspur.files import cache_dir
from unspur.fixes import counterexamples, with_encoder
from unspur.fixes.counterexamples import EditedPictures
from unspur.fixes.fix_input import FixInput
from unspur.models.network import Layer
from unspur.repair.distillation import TuningSettings, distil, independence_weights, regress
from unspur.repair.encoder_head import EncoderHead
from unspur.repair.reasons import confounding_caveats
from unspur.repair.training_set import TrainingSet
from unspur.rows import Rows
from unspur.store.records import Fix

_PREFIX = "model/"
_MOST_ROWS = 20_000
_PASSES, _STEPS = 2, (100, 500)
_LABEL_SHARE = 1 / 3
_PREPARED_IN_MEMORY = 1024


@dataclass(frozen=True)
class _Pool:
    """The pictures to train on: training images, then ``--val`` images, then edited pictures."""

    open: Callable[[int], Any]
    features: Callable[[], np.ndarray]
    """(n, d) the inputs of the model's last layer."""
    y: np.ndarray
    teacher: np.ndarray
    """(n, k) the teacher's logits, from fits that did not see the picture's label."""
    shown: np.ndarray
    """(n, s) bool: the marked concepts."""
    allowed: np.ndarray
    """(n,) bool: false for the rows that are reserved for the check."""


def load(fix: Fix, original: Classifier) -> FineTuned:
    weights = {name.removeprefix(_PREFIX): x for name, x in fix.state.items()}
    return FineTuned(original.training, weights)


def can_fit(given: FixInput) -> bool:
    context = given.original.context
    return context.has_model and context.model.is_trainable and not context.layout.target


def fit(given: FixInput) -> Fix:
    prior, context = given.prior_in_words, given.original.context
    _check_possible(given)
    rows = replace(given, is_rehearsal=False).rows(_MOST_ROWS)  # the teacher sees every row
    data = given.training_set(rows, rows.embeddings.astype(np.float32))
    wanted = data.relevant(given.original.logits(rows))
    made = counterexamples.make(given, rows, data, wanted)
    certain = [one for one in made if one.flips is not None]
    head = with_encoder.blend_on(given, rows)[1].head
    pool = _pool(given, rows, data, head, made)

    # Where every mark has counterexamples that were seen to work, the labels are safe to learn.
    covered = {name for one in certain for name in one.concepts}
    with_labels = all(name in covered for name in np.array(data.marked.names, object)[wanted])
    targets = _targets(pool, with_labels)
    weights = independence_weights(targets, pool.y, pool.shown[:, wanted], data.barred[wanted])
    if any(one.is_one_way for one in made):
        # A network can tell what was pasted from the real thing, so the real images need their own.
        real = slice(len(pool.y) - sum(len(one.pictures) for one in made))
        weights[:] = 1
        weights[real] = independence_weights(
            targets[real], pool.y[real], pool.shown[real][:, wanted], data.barred[wanted]
        )
    if given.keeps_training_prior:
        targets = targets + np.log(data.counts / data.counts.sum())
    settings = TuningSettings()
    passes = given.options.get("epochs", _PASSES) * int(pool.allowed.sum()) // settings.batch_size
    steps = max(passes, 1) if "epochs" in given.options else int(np.clip(passes, *_STEPS))
    state = _train(given, pool, targets, weights * pool.allowed, replace(settings, steps=steps))

    labels = " and from the labels" * with_labels
    reasons = [
        f"Fine-tuned the later half of your model's layers for {steps} steps, on "
        f"{pool.allowed.sum():,} pictures.",
        f"It learned from a classifier on the encoder that ignores the marks{labels}. That "
        f"classifier gets {head.accuracy:.0%} right in cross-validation.",
        *counterexamples.reasons(made),
        "The architecture is unchanged, and the repaired model needs no encoder.",
        prior,
    ]
    val = given.val and given.same_marks_on(data, given.val, given.val.embeddings.astype("f4"))
    caveats = confounding_caveats(data.pooled(val or None), context.classes, edited=bool(made))
    caveats += counterexamples.caveats(data.marked.names, wanted, made)
    return Fix("fine-tune", reasons, caveats, {_PREFIX + name: x for name, x in state.items()})


def _check_possible(given: FixInput) -> None:
    context = given.original.context
    if not context.has_model:
        raise InputError(
            "The method 'fine-tune' trains your model, and this run does not have it. Run "
            "`unspur find` with --model, or use the default method."
        )
    if not context.model.is_trainable:
        raise InputError(
            "Only a PyTorch model can be fine-tuned. Run `unspur find` with the model that this "
            "one was made from, or use the default method."
        )
    if not can_fit(given):
        raise InputError(
            "Fine-tuning would also change the outputs that are not the --target. Use the default "
            "method."
        )


def _pool(
    given: FixInput,
    rows: Rows,
    data: TrainingSet,
    head: EncoderHead,
    made: Sequence[EditedPictures],
) -> _Pool:
    model, marked, val = rows.context.model, data.marked, given.val
    real = [rows] if val is None else [rows, val]
    files, count = [file for part in real for file in part.files], sum(map(len, real))
    levels = cut(marked.scores)
    shown = [marked.scores > levels]
    if val is not None:
        shown.append(given.same_marks_on(data, val, val.embeddings).marked.scores > levels)
    y, teacher = [part.y for part in real], [head.out_of_fold[:count]]
    pictures: list[Image.Image] = []
    for one in made:
        source, changed = one.sources(rows), np.isin(marked.names, one.concepts)
        moved = one.embeddings - data.z[source]
        teacher.append(teacher[0][source] + moved @ head.classifier.weight.T)
        now = shown[0][source] ^ (changed & bool(one.flips))
        if one.flips is None:
            now[:, changed] = _read_from_embeddings(data, shown[0], one.embeddings)[:, changed]
        shown.append(now)
        y.append(rows.y[source])
        pictures += one.pictures
    keys = np.concatenate([part.keys for part in real])
    allowed = np.r_[~np.isin(keys, given.reserved), np.ones(len(pictures), bool)]

    def open_picture(at: int) -> Any:
        return (
            model.open(files[at]) if at < count else given.original.as_input(pictures[at - count])
        )

    def features() -> np.ndarray:
        parts = [model.features(files, fast=True)]
        parts += [
            model.picture_features([*map(given.original.as_input, one.pictures)]) for one in made
        ]
        return np.nan_to_num(np.concatenate(parts))

    return _Pool(open_picture, features, *map(np.concatenate, (y, teacher, shown)), allowed)


def _read_from_embeddings(data: TrainingSet, shown: np.ndarray, z: np.ndarray) -> np.ndarray:
    """(m, s) bool for embeddings ``z``, cut where as many training rows show each as ``shown``."""
    directions = data.marked.directions
    known = np.sort(data.z @ directions.T, axis=0)
    places = (~shown).sum(axis=0).clip(max=len(known) - 1)
    return np.asarray(z @ directions.T >= known[places, np.arange(len(places))])


def _targets(pool: _Pool, with_labels: bool) -> np.ndarray:
    """(n, k) the teacher's logits, or those mixed with the labels at the same strength."""
    teacher = pool.teacher - pool.teacher.mean(axis=1, keepdims=True)
    if not with_labels:
        return teacher
    k = teacher.shape[1]
    labels, weights = np.eye(k)[pool.y] - 1 / k, balanced(pool.y, k)[:, None]
    size = np.sqrt((weights * teacher**2).sum() / (weights * labels**2).sum())
    return (1 - _LABEL_SHARE) * teacher + _LABEL_SHARE * max(size, 1.0) * labels


def _train(
    given: FixInput, pool: _Pool, targets: np.ndarray, weights: np.ndarray, settings: TuningSettings
) -> dict[str, np.ndarray]:
    context = given.original.context
    context.model.logits(
        given.training.rows.files[:1], fast=True
    )  # with a loader, finds the layers
    model = context.model
    if (old := model.layer) is not None:
        weight, bias = regress(pool.features(), targets, weights, fit_bias=old.bias is not None)
        start = model.native(Layer(weight, None if old.bias is None else bias))
        network: Any = model.network
        model = model.with_weights(network.layer_tensors(start))
    student = model.trainable()

    @lru_cache(_PREPARED_IN_MEMORY)
    def prepared(at: int) -> Any:
        if (image := pool.open(at)) is None:
            advice = context.store.how_to_remake
            raise InputError(f"Some training images can no longer be read. {advice}")
        return student.prepare(image)

    about = digest(
        context.model.record["fingerprint"], repr((settings, given.seed)), targets, weights
    )
    checkpoint = cache_dir() / "checkpoints" / f"{about}.safetensors"
    how: dict[str, Any] = {"settings": settings, "seed": given.seed, "checkpoint": checkpoint}
    state = distil(student, prepared, targets, weights, **how)
    checkpoint.unlink(missing_ok=True)
    return state
