"""Whether the images really show a phrase.

An image-text model scores every phrase on every image, so hundreds of absent things differ a little
between any two classes. Scores are therefore measured against the whole vocabulary: a phrase counts
where it stands out among the other words.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import from_phrases, project, unit
from unspur.concepts.thresholds import RankingSettings
from unspur.concepts.word_space import WordSpace, phrase_level
from unspur.detect.survey import Survey
from unspur.stats.moments import balanced, class_gaps

_LIVING = ("animal", "plant")
_APPEARANCE = ("color", "pattern")
_SAME_WORDS = 0.95  # a cosine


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
    is_name: np.ndarray
    """(k, p) bool: it is the class's very name."""
    is_appearance: np.ndarray
    """(p,) bool: the phrase is a colour or a shape, which every object has."""
    class_directions: np.ndarray
    """(k, d) what sets each class's name apart; zeros where the encoder does not know the class."""
    knows_classes: bool | None
    """Whether the encoder tells the classes apart by their names; None if those are not words."""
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
    sample_y: np.ndarray,
    class_centres: np.ndarray,
    settings: RankingSettings,
) -> Phrases:
    """Put the text vectors ``text`` (p, d) on the vocabulary's scale for some images.

    ``class_names`` (k, d) are text vectors, if the classes have words. ``sample`` (s, d) holds
    embeddings of images with labels ``sample_y``, and ``class_centres`` (k, d) each class's mean.
    """
    yardstick = words.yardstick(class_names)
    deviation = words.deviation(sample, class_names)
    gap_scale = project(class_gaps(class_centres), yardstick).std(axis=1).clip(1e-9) / deviation
    kinds = words.kinds[words.nearest(text)[0]]
    is_name = np.zeros((len(class_centres), len(text)), bool)
    describes = is_name
    class_directions = np.zeros_like(class_centres)
    knows_classes = None
    if class_names is not None:
        knows_classes = _zero_shot_works(sample, sample_y, class_names)
        likeness = unit(class_names - words.centre) @ unit(text - words.centre).T
        is_name = likeness >= _SAME_WORDS
        describes = is_name
        if knows_classes:
            is_subtype = _is_subtype(kinds, words.kinds[words.nearest(class_names)[0]])
            describes = likeness >= np.where(is_subtype, settings.subtype, settings.related)
        name_gaps = (class_gaps(class_centres) * unit(class_names - words.centre)).sum(axis=1)
        is_known = name_gaps / deviation >= settings.contrast
        class_directions = class_gaps(class_names) * is_known[:, None]
    return Phrases(
        directions=from_phrases(text, words.centre, class_names),
        scale=deviation * words.lengths(text),
        gap_scale=gap_scale,
        is_higher=project(class_gaps(class_centres), text - words.centre) > 0,
        least_score=words.least_score(text, settings),
        describes=describes,
        is_name=is_name,
        is_appearance=np.isin(kinds, _APPEARANCE),
        class_directions=class_directions,
        knows_classes=knows_classes,
        chosen_from=max(len(text), len(words.vectors)),
    )


def phrase_levels(scores: np.ndarray, phrases: Phrases, settings: RankingSettings) -> np.ndarray:
    """(p,) the score above which an image shows each phrase; infinite if it cannot be measured."""
    pairs = zip((scores / phrases.scale).T, phrases.least_score, strict=True)
    return np.array([phrase_level(one, least, settings) for one, least in pairs]) * phrases.scale


def clarity(found: Survey, phrases: Phrases, is_absence: np.ndarray) -> np.ndarray:
    """(k, p) how far a phrase stands out among all words, in standard deviations.

    It is the mean of two figures: how well the phrase describes the images that are said to show
    it, and how well it describes the difference between the class and the rest. That difference
    counts only as far as those images account for it. "Ferret" rises a little on every cat, which
    is not a ferret on some. ``is_absence`` (k, p) is True where the images are the other classes'.
    """
    p = len(phrases)
    shown = found.shown[:, :p]
    score = np.where(is_absence, (shown.pooled() - shown).mean, shown.mean)
    gaps = np.abs(class_gaps(found.shares[:, :p])) * _contrast(found, phrases)
    mean = (score / phrases.scale + gaps / phrases.gap_scale[:, None]) / 2
    # Taking "dog" out of "husky" can leave something that guitars have.
    return np.where(phrases.is_higher != is_absence, mean, 0)


def _contrast(found: Survey, phrases: Phrases) -> np.ndarray:
    """(p,) how much higher the images with a phrase score than the others; 0 if there are none."""
    high = found.shown[:, : len(phrases)].pooled()
    low = found.not_shown[:, : len(phrases)].pooled()
    return np.where((high.count > 0) & (low.count > 0), (high.mean - low.mean) / phrases.scale, 0)


def _zero_shot_works(sample: np.ndarray, y: np.ndarray, class_names: np.ndarray) -> bool:
    """Whether the names alone get half way from chance to a perfect score."""
    k = len(class_names)
    right = project(sample, class_names).argmax(axis=1) == y
    return bool(np.average(right, weights=balanced(y, k)) >= (1 + 1 / k) / 2)


def _is_subtype(kinds: np.ndarray, class_kinds: np.ndarray) -> np.ndarray:
    """(k, p) bool: the phrase and the class are both animals, or both plants."""
    kinds = np.where(kinds == "food", "plant", kinds)
    class_kinds = np.where(class_kinds == "food", "plant", class_kinds)
    return (class_kinds[:, None] == kinds) & np.isin(kinds, _LIVING)
