"""``fix --method fine-tune``: train the user's own model further, below its last layer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from unspur.cache import digest
from unspur.errors import InputError
from unspur.models.checkpoints import checkpoint_file
from unspur.models.network import Layer
from unspur.models.user_model import Model
from unspur.repair import counterexamples, with_encoder
from unspur.repair.counterexamples import Counterexamples
from unspur.repair.distillation import TuningSettings, distil, overlap_weights, regress
from unspur.repair.encoder_head import EncoderHead
from unspur.repair.fix_input import FixInput
from unspur.repair.reasons import confounding_caveats
from unspur.repair.repaired_model import FineTuned
from unspur.run.classifier import Classifier
from unspur.run.records import Fix
from unspur.run.rows import Rows
from unspur.stats.moments import balanced

_PREFIX = "model/"
_MOST_ROWS = 20_000
_PASSES = 1.5
_FEWEST_STEPS = 150
_MOST_STEPS = 750
_LABEL_SHARE = 1 / 3
_PREPARED_IN_MEMORY = 1024


@dataclass(frozen=True)
class _Pictures:
    """Some pictures to train on."""

    open: Callable[[int], Any]
    y: np.ndarray
    teacher: np.ndarray
    """(n, k) the teacher's logits, from fits that did not see the picture's label."""
    features: Callable[[], np.ndarray]
    """The inputs of the model's last layer, for the first of the pictures or all."""


def load(fix: Fix, original: Classifier) -> FineTuned:
    weights = {name.removeprefix(_PREFIX): x for name, x in fix.state.items()}
    return FineTuned(original.training, weights)


def can_fit(given: FixInput) -> bool:
    context = given.original.context
    return context.has_model and context.model.is_trainable and not context.layout.target


def fit(given: FixInput) -> Fix:
    prior = given.prior_in_words
    context = given.original.context
    _check_possible(given)
    rows = given.rows(_MOST_ROWS)
    data = given.training_set(rows, rows.embeddings.astype(np.float32))
    wanted = data.relevant(given.original.logits(rows))
    made = counterexamples.make(given, rows, data, wanted)
    _, blend = with_encoder.blend_on(given, rows)
    head = blend.head
    real = data
    if given.val:
        val_embeddings = given.val.embeddings.astype(np.float32)
        real = data.pooled(given.same_marks_on(data, given.val, val_embeddings))
    parts = [_real(given, rows, head), *(_edited(given, one, rows, head) for one in made)]
    y = np.concatenate([part.y for part in parts])

    # The labels are safe to learn only where every mark has counterexamples that keep their class.
    covered = {name for one in made if one.keeps_class for name in one.concepts}
    with_labels = all(name in covered for name in np.array(data.marked.names, object)[wanted])
    targets = _targets(np.concatenate([part.teacher for part in parts]), y, with_labels)

    # A network can tell an edited picture from a real one. So the real ones, too, must give it no
    # reason to use the concepts, and where that cannot be they count for little.
    weights = np.ones(len(y))
    n = len(real.y)
    shown = real.marked.shown[:, wanted]
    weights[:n] = overlap_weights(targets[:n], real.y, shown, data.barred[wanted])
    weights /= np.bincount(y, weights).clip(1e-9)[y]
    weights /= weights.mean()
    if given.keeps_training_prior:
        targets = targets + np.log(data.counts / data.counts.sum())
    settings = TuningSettings(steps=_count_steps(given, len(y)))
    model = _refitted(given, parts, targets, weights)
    state = _train(given, model, parts, targets, weights, settings)

    labels = " and from the labels" if with_labels else ""
    reasons = [
        f"Fine-tuned the later half of your model's layers for {settings.steps} steps, on "
        f"{len(y):,} pictures.",
        f"It learned from a classifier on the encoder that ignores the marks{labels}. That "
        f"classifier gets {head.accuracy:.0%} right in cross-validation.",
        *(one.in_words(len(one.sources)) for one in made),
        "The architecture is unchanged, and the repaired model needs no encoder.",
        prior,
    ]
    caveats = confounding_caveats(real, context.classes, edited=bool(made))
    caveats += counterexamples.caveats(data.marked.names, wanted, made)
    state = {_PREFIX + name: x for name, x in state.items()}
    return Fix("fine-tune", reasons, caveats, state, extent={"steps": settings.steps})


def _count_steps(given: FixInput, pictures: int) -> int:
    if "steps" in given.extent:
        return int(given.extent["steps"])
    steps_a_pass = pictures / TuningSettings.batch_size
    if "epochs" in given.options:
        return max(int(given.options["epochs"] * steps_a_pass), 1)
    return int(np.clip(_PASSES * steps_a_pass, _FEWEST_STEPS, _MOST_STEPS))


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


def _real(given: FixInput, rows: Rows, head: EncoderHead) -> _Pictures:
    """The training images, then the ``--val`` images."""
    model = rows.context.model
    parts = [rows] if given.val is None else [rows, given.val]
    files = [file for part in parts for file in part.files]
    return _Pictures(
        lambda at: model.open(files[at]),
        np.concatenate([part.y for part in parts]),
        head.out_of_fold[: len(files)],
        lambda: np.nan_to_num(model.features(files, fast=True)),
    )


def _edited(given: FixInput, made: Counterexamples, rows: Rows, head: EncoderHead) -> _Pictures:
    """`Counterexamples.sample`, then the pictures of the other sources."""
    places = made.places(rows)
    rest = np.arange(made.sampled, len(made.sources))
    source = np.r_[places[: made.sampled], places[: made.sampled], places[rest].repeat(2)]
    teacher = head.out_of_fold[source]
    if not made.keeps_class:  # the teacher says what is left of the class
        teacher = teacher + (made.embeddings - rows.embeddings[source]) @ head.classifier.weight.T
    as_input = given.original.as_input

    def open_picture(at: int) -> Image.Image:
        beyond, side = divmod(at - len(made.sample), 2)
        return as_input(made.sample[at] if beyond < 0 else made.pair(rest[beyond])[side])

    def features() -> np.ndarray:
        return rows.context.model.picture_features([*map(as_input, made.sample)])

    return _Pictures(open_picture, rows.y[source], teacher, features)


def _targets(teacher: np.ndarray, y: np.ndarray, with_labels: bool) -> np.ndarray:
    """(n, k) the teacher's logits, or those mixed with the labels at the same strength."""
    teacher = teacher - teacher.mean(axis=1, keepdims=True)
    if not with_labels:
        return teacher
    k = teacher.shape[1]
    labels = np.eye(k)[y] - 1 / k
    weights = balanced(y, k)[:, None]
    size = np.sqrt((weights * teacher**2).sum() / (weights * labels**2).sum())
    return (1 - _LABEL_SHARE) * teacher + _LABEL_SHARE * max(size, 1.0) * labels


def _starts(parts: Sequence[_Pictures]) -> np.ndarray:
    return np.cumsum([0, *(len(part.y) for part in parts)])


def _refitted(
    given: FixInput, parts: Sequence[_Pictures], targets: np.ndarray, weights: np.ndarray
) -> Model:
    """The user's model, with the last layer that fits the targets best."""
    model = given.original.inspected_model()
    starts = _starts(parts)
    old = model.layer
    if old is not None:
        features = [part.features() for part in parts]
        at = np.concatenate([s + np.arange(len(x)) for s, x in zip(starts, features, strict=False)])
        has_bias = old.bias is not None
        weight, bias = regress(np.vstack(features), targets[at], weights[at], fit_bias=has_bias)
        network: Any = model.network
        first = model.native(Layer(weight, bias if has_bias else None))
        model = model.with_weights(network.layer_tensors(first))
    return model


def _train(
    given: FixInput,
    model: Model,
    parts: Sequence[_Pictures],
    targets: np.ndarray,
    weights: np.ndarray,
    settings: TuningSettings,
) -> dict[str, np.ndarray]:
    context = given.original.context
    starts = _starts(parts)
    student = model.trainable()

    @lru_cache(_PREPARED_IN_MEMORY)
    def prepared(at: int) -> Any:
        part = int(np.searchsorted(starts, at, "right")) - 1
        image = parts[part].open(at - starts[part])
        if image is None:
            advice = context.store.how_to_remake
            raise InputError(f"Some training images can no longer be read. {advice}")
        return student.prepare(image)

    fingerprint = context.model.record["fingerprint"]
    how = repr((settings, given.seed))
    checkpoint = checkpoint_file(digest(fingerprint, how, targets, weights))
    state = distil(
        student,
        prepared,
        targets,
        weights,
        settings=settings,
        seed=given.seed,
        checkpoint=checkpoint,
    )
    checkpoint.unlink(missing_ok=True)
    return state
