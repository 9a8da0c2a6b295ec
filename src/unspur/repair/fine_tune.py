"""``fix --method fine-tune``: train the user's own model further, below its last layer.

There is one loss: the distance from the teacher's logits for a training image. Each time the image
is drawn, a coin decides which of the marked concepts are in it.
"""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from unspur.cache import digest
from unspur.errors import InputError
from unspur.models.checkpoints import checkpoint_file
from unspur.models.network import Layer
from unspur.models.user_model import Model
from unspur.progress import doing
from unspur.repair import counterexamples
from unspur.repair.distillation import TuningSettings, distil, regress
from unspur.repair.edits import choose_edits
from unspur.repair.fix_input import FixInput, Method
from unspur.repair.lessons import Course, Lessons, lessons_for
from unspur.repair.reasons import confounding_caveats
from unspur.repair.repaired_model import FineTuned
from unspur.repair.teacher import classes_to_relearn
from unspur.run.classifier import Classifier
from unspur.run.records import UNCHANGED, Fix
from unspur.run.rows import Rows

_PREFIX = "model/"
_RELEARNED = "relearned class "
_FROM_LABELS = "from labels"
_MOST_ROWS = 20_000
_PASSES = 3
_FEWEST_STEPS = 100
_FEWEST_STEPS_TO_RELEARN = 150
_MOST_STEPS = 750
_PREPARED_IN_MEMORY = 1024


def load(fix: Fix, original: Classifier) -> FineTuned:
    weights = {name.removeprefix(_PREFIX): x for name, x in fix.state.items()}
    return FineTuned(original.training, weights)


def can_fit(given: FixInput) -> bool:
    context = given.original.context
    return context.has_model and context.model.is_trainable and not context.layout.target


def fit(given: FixInput) -> Fix:
    prior = given.prior_in_words
    classes = np.array(given.original.context.classes)
    _check_possible(given)
    course = _course(given, given.rows_at_hand(_MOST_ROWS))
    if course.relearned.any():  # that takes every image, and not only those that `find` read
        rows = given.rows(_MOST_ROWS)
        course = course if len(rows) == len(course.rows) else _course(given, rows)
    relearned = course.relearned
    edits = course.edits
    if not (edits.changes or relearned.any() or given.val):
        why = "No marked concept goes with a class, so the model has nothing to learn."
        return Fix("fine-tune", [why], extent=UNCHANGED)

    lessons = lessons_for(given, course)
    settings = TuningSettings(
        steps=_count_steps(given, lessons, course), jitter=bool(relearned.any())
    )
    model = given.original.inspected_model()
    model = _refitted(model, lessons, given.seed, from_old=bool(relearned.mean() < 0.5))
    state = _train(given, model, lessons, settings)

    reasons = [
        f"Fine-tuned the later half of your model's layers for {settings.steps} steps, on "
        f"{np.count_nonzero(lessons.weights):,} images.",
        *lessons.reasons,
        "The architecture is unchanged, and the repaired model needs no encoder.",
        prior if relearned.any() else "Probabilities keep your model's own balance of classes.",
    ]
    caveats = confounding_caveats(lessons.real, list(classes), edited=bool(edits.concepts))
    caveats += counterexamples.caveats(course.data.marked.names, course.wanted, edits)
    state = {_PREFIX + name: x for name, x in state.items()}
    extent = {f"{_RELEARNED}{number}": 1.0 for number in np.flatnonzero(relearned)}
    extent["steps"] = settings.steps
    if course.is_from_labels:
        extent[_FROM_LABELS] = 1.0
    return Fix(
        "fine-tune", reasons, caveats, state, extent=extent, cross_validated=lessons.cross_validated
    )


def _course(given: FixInput, rows: Rows) -> Course:
    """A control has no marks, and relearns the classes that the repair did, in the same way."""
    data = given.training_set(rows, rows.embeddings.astype(np.float32))
    wanted = data.relevant(given.original.logits(rows))
    edits = choose_edits(given, rows, data, wanted)
    relearned = classes_to_relearn(data, wanted, edits)
    relearned |= [f"{_RELEARNED}{number}" in given.extent for number in range(data.k)]
    course = Course(rows, data, wanted, edits, relearned)
    # What an edit leaves of a concept, the labels would teach again.
    is_all_painted_out = bool(wanted.any() and not course.is_left.any())
    return replace(course, is_from_labels=is_all_painted_out or _FROM_LABELS in given.extent)


def _count_steps(given: FixInput, lessons: Lessons, course: Course) -> int:
    if "steps" in given.extent:
        return int(given.extent["steps"])
    steps_a_pass = np.count_nonzero(lessons.weights) / TuningSettings.batch_size
    if "epochs" in given.options:
        return max(int(given.options["epochs"] * steps_a_pass), 1)
    fewest = _FEWEST_STEPS_TO_RELEARN if course.relearned.any() else _FEWEST_STEPS
    return int(np.clip(_PASSES * steps_a_pass, fewest, _MOST_STEPS))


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


def _refitted(model: Model, lessons: Lessons, seed: int, *, from_old: bool) -> Model:
    """The user's model, with the last layer that fits the teacher best.

    ``from_old`` fits only a correction, as a sample could not give back all that the layer knows.
    """
    old = model.layer
    if old is None:
        return model
    features, at, weights = lessons.features(model, seed)
    has_bias = old.bias is not None
    targets = lessons.targets[at] - old(features) if from_old else lessons.targets[at]
    targets = targets - targets.mean(axis=1, keepdims=True)
    weight, bias = regress(features, targets, weights, fit_bias=has_bias)
    if from_old:
        weight = weight + old.weight
        bias = bias if old.bias is None else bias + old.bias
    network: Any = model.network
    first = model.native(Layer(weight, bias if has_bias else None))
    return model.with_weights(network.layer_tensors(first))


def _train(
    given: FixInput, model: Model, lessons: Lessons, settings: TuningSettings
) -> dict[str, np.ndarray]:
    doing("Getting ready to fine-tune")
    student = model.trainable()
    fingerprint = given.original.context.model.record["fingerprint"]
    how = repr((settings, given.seed, given.catalog.definitions(given.marks), given.marks))
    checkpoint = checkpoint_file(digest(fingerprint, how, lessons.targets, lessons.weights))

    def edited(at: int, rng: np.random.Generator) -> Any:
        return student.prepare(lessons.picture(at, rng))

    unedited = lru_cache(_PREPARED_IN_MEMORY)(partial(edited, rng=np.random.default_rng(0)))
    state = distil(
        student,
        edited if lessons.edits else lambda at, rng: unedited(at),
        lessons.targets,
        lessons.weights,
        settings=settings,
        seed=given.seed,
        checkpoint=checkpoint,
    )
    checkpoint.unlink(missing_ok=True)
    return state


FINE_TUNE = Method(fit, load, ("prior", "epochs"))
