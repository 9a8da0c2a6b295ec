"""The default ranking: for each class, the likeliest shortcuts first.

Every sort of concept is on one scale. Which images show it is decided without the labels, and its
strength is how well that separates a class from the rest. Concepts that pick out the same images
share a card.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unspur.concepts.thresholds import RankingSettings
from unspur.detect.folding import compare, explained_share, fold
from unspur.detect.phrases import Phrases, clarity, contrast
from unspur.detect.survey import Survey

_ROLES = ("suspect", "weak", "chance", "unseen", "class")
_CLASS_ROWS = 3


@dataclass(frozen=True)
class Discovered:
    """``m`` patterns that were found in the pixels of ``n`` rows of ``k`` classes."""

    names: list[str]
    scores: np.ndarray
    """(n, m); higher means more of the pattern."""
    levels: np.ndarray
    """(m,) the score above which an image shows the pattern, set without the labels."""
    chosen_from: int
    """How many candidates these were the best of. P-values are corrected for that many."""
    p_values: np.ndarray | None = None
    """(k, m) corrected p-values, for patterns whose scores were fitted to the labels."""
    is_distinct: np.ndarray | None = None
    """(m,) bool: the pattern is one local thing, and so not the same as another such pattern."""


@dataclass(frozen=True)
class Pick:
    """A row of the findings."""

    class_index: int
    concept: int
    strength: float
    role: str
    """``suspect``, ``weak``, ``chance``, ``unseen`` or ``class``."""
    p_value: float
    also: tuple[int, ...] = ()
    """The other concepts of the card."""
    caption: int | None = None
    """For a pattern, a phrase that fits it."""


class Ranking:
    """Every concept's strength and role for every class.

    The survey's concepts are the ``phrases``, then measurements and columns, then the ``patterns``.
    ``follows_name`` (k, q) is the correlation of each pattern with each class's name.
    """

    def __init__(
        self,
        found: Survey,
        phrases: Phrases,
        *,
        is_column: np.ndarray,
        patterns: Discovered | None,
        follows_name: np.ndarray,
        settings: RankingSettings,
    ) -> None:
        self.found, self._settings, self._patterns = found, settings, patterns
        k, m = found.known.shape
        p, q = len(phrases), len(patterns.names) if patterns else 0
        self._is_phrase, self._is_pattern = np.arange(m) < p, np.arange(m) >= m - q
        self._is_column, self._is_distinct = is_column, np.zeros(m, bool)
        if patterns and patterns.is_distinct is not None:
            self._is_distinct[m - q :] = patterns.is_distinct
        families = [phrases.chosen_from, m - p - q, patterns.chosen_from if patterns else 0]
        self._tests = np.repeat(families, [p, m - p - q, q]) * (k if k > 2 else 1)

        self._elsewhere = found.shares_elsewhere(np.ones(k))
        self.strength = separation(found.shares, self._elsewhere)
        """(k, m) Cohen's h; negative where the class lacks the concept."""
        is_absence = self.strength[:, :p] < 0
        self.is_counted = np.r_[contrast(found, phrases) >= settings.contrast, np.ones(m - p, bool)]
        """(m,) bool: False for a phrase whose presence the encoder cannot measure here."""
        self._clarity = np.full((k, m), np.inf)
        self._clarity[:, :p] = clarity(found, phrases, is_absence) * self.is_counted[:p]
        self._describes = np.zeros((k, m), bool)
        self._describes[:, :p] = phrases.describes | (is_absence & phrases.describes.any(axis=0))
        links = self.strength[:, m - q :]
        is_object = follows_name * np.sign(links) >= settings.follows_name
        self._describes[:, m - q :] = (is_object & (np.abs(links) >= settings.flag)).any(axis=0)

    def pick(self, c: int, j: int, *, also: Sequence[int] = ()) -> Pick:
        """The row of concept ``j`` for class ``c``."""
        settings, strength, p_value = self._settings, self.strength[c, j], self._p_value(c, j)
        if self._describes[c, j]:
            role = "class"
        elif not self.is_counted[j]:
            role = "unseen"
        elif p_value >= settings.chance:
            role = "chance"
        else:
            is_clear = self._clarity[c, j] >= settings.flagged_clarity
            role = "suspect" if is_clear and abs(strength) >= settings.flag else "weak"
        return Pick(c, j, float(strength), role, p_value, tuple(also))

    def best(self, c: int, always: Sequence[int] = ()) -> list[Pick]:
        """A class's rows in order. The concepts numbered ``always`` are among them."""
        settings, strength = self._settings, self.strength[c]
        is_clear = self._clarity[c] >= settings.listed_clarity
        is_listed = is_clear & (np.abs(strength) >= settings.flag / 2)
        # Of two classes, one lacks what the other has, and only the other lists it.
        is_others = (strength < 0) & (len(self.strength) == 2)
        describes = self._describes[c]
        picks = self._cards(c, is_listed & ~is_others & ~describes, settings.rows)
        rivals = np.flatnonzero(is_listed & is_others & ~describes & self._is_pattern).tolist()
        picks = self._without_explained(picks, [self.pick(c, j) for j in rivals])
        picks += self._cards(c, is_listed & ~is_others & describes, _CLASS_ROWS)
        picks = picks or [self._spare(c, int(np.lexsort((strength, is_clear))[-1]), is_others)]

        listed = {pick.concept for pick in picks}
        is_covered = is_others.copy()
        is_covered[[j for pick in picks for j in pick.also]] = True
        picks += [self._spare(c, j, is_covered) for j in dict.fromkeys(always) if j not in listed]
        return sorted(picks, key=_place)

    def is_undecided(self, pick: Pick) -> bool:
        """Whether more rows may turn a row that could be chance into a flagged one."""
        c, j, settings = pick.class_index, pick.concept, self._settings
        if pick.role != "chance" or self._clarity[c, j] < settings.flagged_clarity:
            return False
        is_promising = self.found.p_values(c, np.array([j]))[0] < settings.chance
        standard_error = self.found.known[c, j].clip(1) ** -0.5
        return bool(is_promising and abs(pick.strength) + standard_error >= settings.flag)

    def _spare(self, c: int, j: int, is_covered: np.ndarray) -> Pick:
        """A row that was asked for, or that a class would be empty without.

        One thing is flagged once, so not if another card ``is_covered`` (m,) for it.
        """
        pick = self.pick(c, j)
        return replace(pick, role="weak") if is_covered[j] and _is_suspect(pick) else pick

    def _phrase_groups(self, c: int, among: np.ndarray, most: int) -> list[list[int]]:
        """Fold the phrases ``among`` (m,). One that is both clear and strong leads."""
        settings, concepts = self._settings, np.flatnonzero(among & self._is_phrase)
        clear, strength = self._clarity[c, concepts], self.strength[c, concepts]
        order = np.lexsort((-clear * np.abs(strength), clear < settings.flagged_clarity))
        compared = compare(self.found, c, concepts[order], np.sign(strength[order]))
        return fold(compared, settings.same_images, most)

    def _cards(self, c: int, among: np.ndarray, most: int) -> list[Pick]:
        """Fold the concepts ``among`` (m,): the phrases first, then every sort, strongest first."""
        members = {group[0]: group for group in self._phrase_groups(c, among, most)}
        members |= {j: [j] for j in np.flatnonzero(among & ~self._is_phrase).tolist()}
        leaders = np.array(sorted(members, key=lambda j: -abs(self.strength[c, j])), int)
        compared = compare(self.found, c, leaders, np.sign(self.strength[c, leaders]))
        cards = fold(compared, self._settings.same_images, apart=self._is_distinct[leaders])
        cards = [part for card in cards for part in self._with_one_name(c, card)]
        picks = (self._card(c, [members[j] for j in card]) for card in cards)
        return sorted(picks, key=_place)[:most]

    def _with_one_name(self, c: int, card: list[int]) -> list[list[int]]:
        """A pattern may span two things that words tell apart, such as a cup and its table.

        The clearest phrase names the card, and it must not hide a stronger one.
        """
        worded = [j for j in card if self._is_phrase[j] and _is_suspect(self.pick(c, j))]
        name = max(worded, key=lambda j: self._clarity[c, j], default=0)
        hidden = [j for j in worded if abs(self.strength[c, j]) > abs(self.strength[c, name])]
        return [[j for j in card if j not in hidden], *([j] for j in hidden)]

    def _without_explained(self, picks: list[Pick], rivals: list[Pick]) -> list[Pick]:
        """Unflag a card that only follows stronger ones, among ``picks`` and ``rivals``.

        A phrase that only follows stronger phrases is dropped, since it names nothing of its own.
        """
        flagged: list[int] = []
        explained = set()
        for pick in sorted(filter(_is_suspect, [*picks, *rivals]), key=_place):
            c, j = pick.class_index, pick.concept
            above = [i for i in flagged if self._is_phrase[i] or not self._is_phrase[j]]
            share = explained_share(self.found, c, j, above) if above else 0
            if share >= self._settings.explained and not (self._is_column | self._is_distinct)[j]:
                explained.add(j)
            else:
                flagged.append(j)
        return [
            replace(pick, role="weak") if pick.concept in explained else pick
            for pick in picks
            if not (pick.concept in explained and self._is_phrase[pick.concept])
        ]

    def _card(self, c: int, groups: list[list[int]]) -> Pick:
        """A name helps, so a phrase or else a column leads if it is about as exact as the best.

        A measurement never leads a distinct pattern: marking contrast does not remove a tag.
        """
        picks = sorted((self.pick(c, group[0]) for group in groups), key=_place)
        rivals = [pick for pick in picks if pick.role == picks[0].role]
        # A vague phrase can separate the class better than the true one, by also seeing the class.
        worded = [pick.concept for pick in rivals if self._is_phrase[pick.concept]]
        name = max(worded, key=lambda j: self._clarity[c, j], default=None)
        rivals = [pick for pick in rivals if pick.concept == name or pick.concept not in worded]
        if any(self._is_distinct[pick.concept] for pick in rivals):
            can_lead = self._is_phrase | self._is_column | self._is_pattern
            rivals = [pick for pick in rivals if can_lead[pick.concept]]
        gap = np.abs(self.found.shares[c] - self._elsewhere[c])
        least = self._settings.as_exact * gap[rivals[0].concept]
        preferred = (self._is_phrase, self._is_column, self._is_distinct)
        leader = max(
            (pick for pick in rivals if gap[pick.concept] >= least),
            key=lambda pick: [sort[pick.concept] for sort in preferred],
        )
        also = [j for group in groups for j in group if j != leader.concept]
        caption = name if self._is_pattern[leader.concept] and _is_suspect(leader) else None
        return replace(leader, also=tuple(also), caption=caption)

    def _p_value(self, c: int, j: int) -> float:
        if self._is_pattern[j] and self._patterns and self._patterns.p_values is not None:
            return float(self._patterns.p_values[c, j - len(self._tests)])
        return min(1.0, float(self.found.p_values(c, np.array([j]))[0] * self._tests[j]))


def separation(shares: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
    """(k, m) Cohen's h between each class's ``shares`` and the share ``elsewhere``.

    It runs from 0 to pi, which is all against none. A class must also differ that much from most
    of the other classes: if one class lacks a concept, the rest are not each marked out by it.
    """
    k = len(shares)
    own, rest = (2 * np.arcsin(np.sqrt(x)) for x in (shares, elsewhere))
    ordered = np.sort(np.where(np.isnan(own), rest, own), axis=0)
    more = np.minimum(own - rest, own - ordered[(k - 1) // 2]).clip(min=0)
    less = np.maximum(own - rest, own - ordered[k // 2]).clip(max=0)
    return np.nan_to_num(more + less)


def _is_suspect(pick: Pick) -> bool:
    return pick.role == "suspect"


def _place(pick: Pick) -> tuple[int, float, bool]:
    return _ROLES.index(pick.role), -round(abs(pick.strength), 6), pick.strength < 0
