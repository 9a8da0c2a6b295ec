"""The default ranking: for each class, the likeliest shortcuts first.

Of thousands of phrases, hundreds differ between any two classes. A shortcut is one that differs by
much, that the encoder really sees in the images, and that is not another word for the class.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unspur.concepts.directions import unit
from unspur.concepts.moments import class_gaps
from unspur.detect.survey import Survey

ROWS = 10
_CLASS_ROWS = 3
_CANDIDATES = 200
_CHANCE = 0.01  # for all phrases together, and again for all measurements and columns
_SEEN = (0.5, 2.5)  # a score, in deviations over the vocabulary, from unseen to plainly seen
_TAIL_SHARE, _ABSENCE_SHARE = 0.6, 0.8
_RARE = 0.4  # at most this much of the lead of a class's highest scorers shows in its mean
_GENERAL = 0.4
_PROMISING = 1e-3  # a p-value before it is corrected for the number of concepts
_SUSPECT, _RARE_SUSPECT = 1.0, 0.7
_STYLE_FACTOR = 2.0  # words for a style fit a little of everything
_NEARLY = 0.6
_NOTABLE = 0.35  # of a suspect's strength; a shortcut in a tenth of a class has a little more
_FLOOR = 0.6  # a strong concept stays near the top, however many like it are above
_SYNONYMS = 0.55
_NEAR_CLASS, _IS_CLASS, _IS_KIN = 0.25, 0.4, 0.15
_LIVING = ("animal", "plant")


@dataclass(frozen=True)
class Phrases:
    """The first ``p`` concepts of a survey. The rest are measurements and columns."""

    meanings: np.ndarray
    """(p, d) text vectors less the vocabulary's mean."""
    kinds: np.ndarray
    """(p,) as in `unspur.concepts.vocabulary.kinds`; empty where not known."""
    scale: float
    """The deviation of an image's scores over the vocabulary."""
    classes: np.ndarray | None = None
    """(k, d) the same vectors for the class names, if they are words."""
    class_kinds: np.ndarray | None = None


@dataclass(frozen=True)
class Pick:
    """A row of the findings."""

    class_index: int
    concept: int
    strength: float
    role: str
    """``suspect``, ``weak``, ``class`` or ``chance``."""
    p_value: float
    level: float | None = None
    """For a concept that few of the class show, the score that sets those apart."""
    also: tuple[int, ...] = ()
    is_quantity: bool = False


class Ranking:
    """Every concept's strength and role for every class."""

    def __init__(self, found: Survey, phrases: Phrases, *, among: int = 0) -> None:
        """``among`` is how many phrases were looked through, if more than these."""
        self._found, self._meanings = found, unit(phrases.meanings)
        k, m = found.means.shape
        p = len(phrases.meanings)
        tests = 2 * k * np.r_[np.full(p, max(p, among)), np.full(m - p, m - p)]
        whole, part = _strengths(found, phrases)
        p_mean, p_tail = (np.minimum(1, tests * x) for x in (found.p_mean, found.p_tail))
        self.is_rare = (found.p_tail < _PROMISING) & (part > abs(whole))
        self._promising = np.where(self.is_rare, found.p_tail, found.p_mean) < _PROMISING
        self.strength = np.where(self.is_rare, part, whole)
        self.p_value = np.where(self.is_rare, p_tail, p_mean)

        likeness, describes = np.zeros((k, m)), np.zeros((k, m), bool)
        if phrases.classes is not None and phrases.class_kinds is not None:
            alike = unit(phrases.classes) @ self._meanings.T
            likeness[:, :p] = np.where(self.strength[:, :p] < 0, alike.max(axis=0), alike)
            # Among living things, and in a part of any class, the class's own kind is a subtype.
            kinds, own = (
                np.where(x == "food", "plant", x) for x in (phrases.kinds, phrases.class_kinds)
            )
            kin = (own[:, None] == kinds) & (np.isin(kinds, _LIVING) | self.is_rare[:, :p])
            describes[:, :p] = likeness[:, :p] >= np.where(kin, _IS_KIN, _IS_CLASS)
        self.strength *= np.where(
            describes, 1, np.interp(likeness, (_NEAR_CLASS, _IS_CLASS), (1, 0.6))
        )
        self._least = np.where(self.is_rare, _RARE_SUSPECT, _SUSPECT)
        self._least[:, :p][:, phrases.kinds == "style"] *= _STYLE_FACTOR
        self._describes = describes
        # General words ("person") vary less than particular ones, and would be listed after them.
        self._favour = np.ones(m)
        if p:
            ratio = np.median(found.within[:p]) / found.within[:p].clip(1e-9)
            self._favour[:p] = ratio.clip(0.25, 4) ** _GENERAL

    @property
    def undecided(self) -> np.ndarray:
        """(k,) bool: more rows may show that a link which would be among the first is no chance."""
        size, is_sure = np.abs(self.strength) * ~self._describes, self.p_value < _CHANCE
        surest = (size * is_sure).max(axis=1, keepdims=True)
        rivals = size >= _NEARLY * np.maximum(self._least, surest)
        leads = size >= np.maximum(_NOTABLE * self._least, surest)
        return np.asarray((self._promising & ~is_sure & (rivals | leads)).any(axis=1))

    def pick(
        self, c: int, j: int, *, left: float | None = None, also: tuple[int, ...] = ()
    ) -> Pick:
        """``left`` is the concept's strength once the rows above it are accounted for."""
        strength, p_value = float(self.strength[c, j]), float(self.p_value[c, j])
        role = "suspect" if abs(strength if left is None else left) >= self._least[c, j] else "weak"
        role = "class" if self._describes[c, j] else role if p_value < _CHANCE else "chance"
        level = None
        if self.is_rare[c, j]:
            tails = self._found.tails[:, j]
            level = float(tails[c] - class_gaps(tails)[c] / 2)
        is_quantity = j >= len(self._meanings) and not self._found.is_binary[j]
        return Pick(c, j, strength, role, p_value, level, also, is_quantity)

    def best(self, c: int, always: Sequence[int] = ()) -> list[Pick]:
        """A class's rows in order. The concepts numbered ``always`` are among them."""
        size = np.abs(self.strength[c]) * self._favour
        order = np.argsort(-size, kind="stable")
        order = order[size[order] > 0]
        own = self._describes[c, order]
        picks = self._distinct(c, order[~own][:_CANDIDATES], ROWS)
        picks += self._distinct(c, order[own][:_CANDIDATES], _CLASS_ROWS)
        listed = {pick.concept for pick in picks}
        picks += [self.pick(c, j) for j in dict.fromkeys(always) if j not in listed]
        places = {"suspect": 0, "weak": 1, "chance": 2, "class": 3}
        return sorted(picks, key=lambda pick: places[pick.role])

    def _distinct(self, c: int, among: np.ndarray, count: int) -> list[Pick]:
        """Take the strongest, fold its synonyms into it, discount what it explains, and repeat."""
        is_phrase = among < len(self._meanings)
        vectors = np.zeros((len(among), self._meanings.shape[1]), np.float32)
        vectors[is_phrase] = self._meanings[among[is_phrase]]
        strength = self.strength[c, among]
        left = np.abs(strength)
        favour = self._favour[among] * np.where(self.p_value[c, among] < _CHANCE, 1, 0.5)
        picks: list[Pick] = []
        while len(picks) < count and (left > 0).any():
            at = int((np.maximum(left, _FLOOR * np.abs(strength)) * (left > 0) * favour).argmax())
            alike = vectors @ vectors[at] * (strength * strength[at] > 0)
            folded = (alike > _SYNONYMS) & (left > 0)
            folded[at] = False
            picks.append(self.pick(c, int(among[at]), left=left[at], also=tuple(among[folded])))
            left = np.where(left > 0, np.maximum(left - alike.clip(0) * left[at], left / 2), 0)
            left[folded] = left[at] = 0
        return picks


def _strengths(found: Survey, phrases: Phrases) -> tuple[np.ndarray, np.ndarray]:
    """Two (k, m): how a class stands out as a whole, with its sign, and by its highest scorers.

    The three sorts of concept are scaled so that 1 is a link worth a look and 3 is all or nothing.
    """
    k, p = len(found.means), len(phrases.meanings)
    spread = np.maximum(found.within, 0.3 * np.ptp(found.means, axis=0) / 2).clip(1e-9)
    scale = np.r_[np.full(p, phrases.scale), spread[p:] / 0.6]
    means, tails = found.means / scale, found.tails / scale
    means[:, found.is_binary] = 3.2 * np.arcsin(np.sqrt(found.means[:, found.is_binary].clip(0, 1)))

    def seen(scores: np.ndarray) -> np.ndarray:
        return np.c_[np.interp(scores[:, :p], _SEEN, (0.05, 1)), np.ones_like(scores[:, p:])]

    gaps = class_gaps(means)
    # An absence is a class's own only if most other classes have the concept.
    usual = np.sort(means, axis=0)[max(1, k // 4)]
    lack = (usual - means).clip(0) * seen(means - gaps)
    lack[:, :p] *= _ABSENCE_SHARE if k > 2 else 0  # of two classes, the other one lists it
    whole = np.where(gaps > 0, gaps * seen(means), -lack)
    ahead = class_gaps(tails)
    is_rare = (gaps < _RARE * ahead) & ~found.is_binary
    return whole, _TAIL_SHARE * ahead * seen(tails) * is_rare
