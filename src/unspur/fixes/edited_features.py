"""Edit training pictures as the marks say, and run the user's model on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from unspur.cache import READER_VERSION, cached, digest
from unspur.concepts.concept import Concept
from unspur.concepts.measurement import Measurement
from unspur.concepts.moments import even_sample
from unspur.errors import InputError, some
from unspur.progress import bar
from unspur.repair import counterexamples
from unspur.repair.training_set import Edited, TrainingSet
from unspur.rows import Rows

_MOST_EDITED = 600
_LARGEST_SIDE = 768
_CHUNK = 24


@dataclass
class EditedFeatures:
    edited: list[Edited] = field(default_factory=list)
    """The features of the edited pictures, for each kind of edit."""
    reasons: list[str] = field(default_factory=list)
    concepts: list[Concept] = field(default_factory=list)
    """Those that the edits change."""


def make(
    rows: Rows, data: TrainingSet, concepts: Sequence[Concept], wanted: np.ndarray, seed: int
) -> EditedFeatures:
    """Edit some of ``rows``, whose features are in ``data``, for the ``wanted`` (s,) concepts."""
    marked, rng, made = data.marked, np.random.default_rng(seed), EditedFeatures()
    visible = wanted & np.array([concept.direction is not None for concept in concepts], bool)
    measured = [
        concept
        for concept, is_wanted in zip(concepts, wanted, strict=True)
        if is_wanted and isinstance(concept, Measurement)
        if concept.field_name in counterexamples.ADJUSTABLE
    ]
    if not (visible.any() or measured) or _picture(rows, 0) is None:
        return made
    # A class that shows a concept, and was not marked for it, keeps it as evidence.
    editable = data.barred[wanted].all(axis=0)
    among = np.flatnonzero(editable[rows.y] | (editable.sum() < 2))
    chosen = among[even_sample(rows.y[among], rows.keys[among], _MOST_EDITED)]
    rows = rows.take(chosen)
    if visible.any():
        vectors = np.where(marked.worded[:, None], marked.text, marked.directions)[visible]
        donors = counterexamples.donors(rows.y, marked.scores[chosen][:, visible], rng)
        made.edited += [Edited(features, chosen) for features in _regions(rows, vectors, donors)]
        made.concepts += [concepts[j] for j in np.flatnonzero(visible).tolist()]
        made.reasons.append(
            f"Made {2 * len(rows):,} counterexamples, by swapping and blanking the "
            f"regions of {len(rows)} images that show {some(c.name for c in made.concepts)}."
        )
    if measured:
        which = [concept.field_name for concept in measured]
        amounts = rng.uniform(-1, 1, (len(rows), len(which)))
        (adjusted,) = _edit(
            rows, lambda i, picture: [counterexamples.adjusted(picture, which, amounts[i])]
        )
        made.edited.append(Edited(adjusted, chosen))
        made.concepts += measured
        made.reasons.append(f"Made {len(rows)} counterexamples by changing {some(which)}.")
    return made


def _regions(rows: Rows, concepts: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """(2, m, d): each subject in its donor's surroundings, and in none."""
    maps = counterexamples.subject_maps(_patches(rows), concepts, rows.context.class_vectors)

    def edits(i: int, picture: Image.Image) -> list[Image.Image]:
        donor = _picture(rows, donors[i]) or picture
        foreign = counterexamples.without_subject(donor.convert("RGB"), maps[donors[i]])
        return [
            counterexamples.in_surroundings(picture, maps[i], foreign),
            counterexamples.in_surroundings(picture, maps[i]),
        ]

    return _edit(rows, edits)


def _edit(rows: Rows, edits: Callable[[int, Image.Image], list[Image.Image]]) -> np.ndarray:
    """(e, m, d) features of the ``e`` pictures that ``edits`` makes of each row's."""
    features = []
    with bar("Making counterexamples", len(rows)) as advance:
        for start in range(0, len(rows), _CHUNK):
            pictures = _pictures(rows, range(len(rows))[start : start + _CHUNK])
            made = [
                edited.convert(picture.mode)
                for i, picture in enumerate(pictures, start)
                for edited in edits(i, picture.convert("RGB"))
            ]
            found = rows.context.model.picture_features(made)
            features.append(found.reshape(len(pictures), -1, found.shape[1]))
            advance(len(pictures))
    return np.concatenate(features).swapaxes(0, 1)


def _patches(rows: Rows) -> np.ndarray:
    """(m, h, w, d) patch vectors as bytes, which keep their directions."""
    encoder = rows.context.encoder

    def compute(at: Sequence[int]) -> np.ndarray:
        vectors = encoder.patches(_pictures(rows, at))
        peak = np.abs(vectors).max(axis=-1, keepdims=True).clip(1e-9)
        return np.round(127 * vectors / peak).astype(np.int8)

    keys = [key.decode() for key in rows.keys]
    if rows.context.model.record["python_loader"]:  # it cannot be hashed, but what it loads can
        keys = [digest(np.asarray(_pictures(rows, [row])[0])) for row in range(len(rows))]
    spec = encoder.spec
    namespace = f"patch bytes {spec.numeric} {spec.preprocessing} {spec.revision} {READER_VERSION}"
    return cached(
        namespace, keys, compute, batch_size=_CHUNK, progress="Finding the marked regions"
    )


def _picture(rows: Rows, row: int) -> Image.Image | None:
    """None where the user's loader gives something that cannot be edited, such as an array."""
    picture = rows.context.model.open(rows.files[row], at_least=_LARGEST_SIDE)
    if not isinstance(picture, Image.Image) or picture.mode not in ("RGB", "L"):
        return None
    return picture.reduce(max(1, min(picture.size) // _LARGEST_SIDE))


def _pictures(rows: Rows, at: Sequence[int]) -> list[Image.Image]:
    pictures = [picture for row in at if (picture := _picture(rows, row)) is not None]
    if len(pictures) < len(at):
        advice = rows.context.store.how_to_remake
        raise InputError(f"Some training images can no longer be read. {advice}")
    return pictures
