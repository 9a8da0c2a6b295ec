"""Whether the images really show a phrase.

An image-text model scores every phrase on every image, so hundreds of absent things differ a little
between any two classes. Scores are therefore measured against the whole vocabulary: a phrase counts
where it stands out among the other words.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import from_phrases, project, unit
from unspur.concepts.presence import cut_high
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import SCALE_ROWS, WordSpace
from unspur.detect.survey import Survey
from unspur.stats.moments import class_gaps

_LIVING = ("animal", "plant")


@dataclass(frozen=True)
class Phrases:
    """The first ``p`` concepts of a survey, for ``k`` classes."""

    directions: np.ndarray
    """(p, d) an image's score is the product of its embedding with these."""
    scale: np.ndarray
    """(p,) the score that is one standard deviation over the vocabulary."""
    gap_scale: np.ndarray
    """(k,) the standard deviation, over the vocabulary and in those units, of a class's gaps."""
    is_higher: np.ndarray
    """(k, p) bool: the class has more of the phrase, before the class names are taken out of it."""
    least_score: np.ndarray
    """(p,) see `WordSpace.least_score`."""
    describes: np.ndarray
    """(k, p) bool: the phrase is another word for the class."""
    class_directions: np.ndarray
    """(k, d) what sets each class's name apart; zeros where the encoder does not know the class."""
    chosen_from: int
    """How many phrases were looked through."""

    def __len__(self) -> int:
        return len(self.scale)


def prepare_phrases(
    text: np.ndarray,
    words: WordSpace,
    class_names: np.ndarray | None,
    *,
    sample: np.ndarray,
    class_centres: np.ndarray,
    settings: RankingSettings,
) -> Phrases:
    """Put the text vectors ``text`` (p, d) on the vocabulary's scale for some images.

    ``class_names`` (k, d) are text vectors, if the classes have words. ``sample`` (s, d) holds
    embeddings of images, and ``class_centres`` (k, d) each class's mean embedding.
    """

    def length(vectors: np.ndarray) -> np.ndarray:
        # General words ("person") lie near the centre, and would score low without this.
        return np.linalg.norm(vectors - words.centre, axis=1).clip(1e-9)

    yardstick = from_phrases(words.vectors, words.centre, class_names)
    yardstick /= length(words.vectors)[:, None]
    deviation = project(sample[:SCALE_ROWS], yardstick).std(axis=1).mean().clip(1e-9)
    gap_scale = project(class_gaps(class_centres), yardstick).std(axis=1).clip(1e-9) / deviation
    describes = np.zeros((len(class_centres), len(text)), bool)
    class_directions = np.zeros_like(class_centres)
    if class_names is not None:
        describes = _class_words(text, words, class_names, settings)
        name_gaps = (class_gaps(class_centres) * unit(class_names - words.centre)).sum(axis=1)
        is_known = name_gaps / deviation >= settings.contrast
        class_directions = class_gaps(class_names) * is_known[:, None]
    return Phrases(
        directions=from_phrases(text, words.centre, class_names),
        scale=deviation * length(text),
        gap_scale=gap_scale,
        is_higher=project(class_gaps(class_centres), text - words.centre) > 0,
        least_score=words.least_score(text, settings),
        describes=describes,
        class_directions=class_directions,
        chosen_from=max(len(text), len(words.vectors)),
    )


def phrase_levels(scores: np.ndarray, phrases: Phrases, settings: RankingSettings) -> np.ndarray:
    """(p,) the score above which an image shows each phrase; infinite if none does."""
    return (cut_high(scores / phrases.scale, phrases.least_score) - settings.faint) * phrases.scale


def contrast(found: Survey, phrases: Phrases) -> np.ndarray:
    """(p,) how much higher the images with a phrase score than the others; 0 if there are none."""
    known, shown, total, total_shown = (
        values[:, : len(phrases)].sum(axis=0)
        for values in (found.known, found.shown, found.total, found.total_shown)
    )
    lead = total_shown / shown.clip(1) - (total - total_shown) / (known - shown).clip(1)
    return np.where((shown > 0) & (shown < known), lead / phrases.scale, 0)


def clarity(found: Survey, phrases: Phrases, is_absence: np.ndarray) -> np.ndarray:
    """(k, p) how far a phrase stands out among all words, in standard deviations.

    It is the mean of two figures: how well the phrase describes the images that are said to show
    it, and how well it describes the difference between the class and the rest. That difference
    counts only as far as those images account for it. "Ferret" rises a little on every cat, which
    is not a ferret on some. ``is_absence`` (k, p) is True where the images are the other classes'.
    """
    p = len(phrases)
    total, shown = found.total_shown[:, :p], found.shown[:, :p]
    total = np.where(is_absence, total.sum(axis=0) - total, total)
    shown = np.where(is_absence, shown.sum(axis=0) - shown, shown)
    gaps = np.abs(class_gaps(found.shares[:, :p])) * contrast(found, phrases)
    mean = (total / shown.clip(1) / phrases.scale + gaps / phrases.gap_scale[:, None]) / 2
    # Taking "dog" out of "husky" can leave something that guitars have.
    return np.where(phrases.is_higher != is_absence, mean, 0)


def _class_words(
    text: np.ndarray, words: WordSpace, class_names: np.ndarray, settings: RankingSettings
) -> np.ndarray:
    """(k, p) bool: the phrase is close to the class's name, or a kind of that animal or plant."""
    own, kinds = (words.kinds[words.nearest(vectors)[0]] for vectors in (class_names, text))
    own, kinds = (np.where(x == "food", "plant", x) for x in (own, kinds))
    is_subtype = (own[:, None] == kinds) & np.isin(kinds, _LIVING)
    likeness = unit(class_names - words.centre) @ unit(text - words.centre).T
    return np.asarray(likeness >= np.where(is_subtype, settings.subtype, settings.related))
