"""The default ranking: each class's cards. Concepts that pick out the same images share one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unspur.detect.folding import compare, explained_share, fold
from unspur.detect.roles import ROLES, Roles
from unspur.detect.things import PART_OF_A_CLASS

_CLASS_ROWS = 3
_CLEARLY_MORE = 1.1


@dataclass(frozen=True)
class Pick:
    """A row of the findings."""

    class_index: int
    concept: int
    strength: float
    prominence: float
    role: str
    """One of `ROLES`."""
    p_value: float
    also: tuple[int, ...] = ()
    """The other concepts of the card."""
    caption: int | None = None
    """For a pattern, a phrase that fits it."""

    @property
    def is_suspect(self) -> bool:
        return self.role == "suspect"


class Ranking:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._found = roles.found
        self._sorts = roles.sorts
        self._settings = roles.settings
        self._strength = roles.strength
        self._gaps = np.abs(
            roles.found.shares - roles.found.shares_elsewhere(np.ones(len(roles.strength)))
        )

    def pick(self, c: int, j: int) -> Pick:
        """The row of concept ``j`` for class ``c``."""
        roles = self._roles
        return Pick(
            class_index=c,
            concept=j,
            strength=float(roles.strength[c, j]),
            prominence=float(roles.prominence[c, j]),
            role=roles.role(c, j),
            p_value=roles.p_value(c, j),
        )

    def best(self, c: int, always: Sequence[int] = ()) -> list[Pick]:
        """A class's rows in order. The concepts numbered ``always`` are among them."""
        roles = self._roles
        strength = self._strength[c]
        is_listed = roles.is_listed[c]
        describes = roles.describes[c]
        # Of two classes, one lacks what the other has, and only the other lists it.
        is_others = (strength < 0) & (len(self._strength) == 2)
        picks = self._cards(c, is_listed & ~is_others & ~describes, self._settings.rows)
        rivals = np.flatnonzero(is_listed & is_others & ~describes & self._sorts.pattern)
        picks = self._without_explained(picks, [self.pick(c, j) for j in rivals.tolist()])
        picks += self._cards(c, is_listed & ~is_others & describes, _CLASS_ROWS)
        if not picks:
            is_true = is_listed | ~self._sorts.phrase
            picks = [self._spare(c, int(np.lexsort((strength, is_true))[-1]), is_others)]

        listed = {pick.concept for pick in picks}
        is_covered = is_others.copy()
        is_covered[[j for pick in picks for j in pick.also]] = True
        picks += [self._spare(c, j, is_covered) for j in dict.fromkeys(always) if j not in listed]
        return sorted(picks, key=_place)

    def _spare(self, c: int, j: int, is_covered: np.ndarray) -> Pick:
        """A row that was asked for, or that a class would be empty without.

        One thing is flagged once, so not if another card ``is_covered`` (m,) for it.
        """
        pick = self.pick(c, j)
        return replace(pick, role="weak") if is_covered[j] and pick.is_suspect else pick

    def _phrase_groups(self, c: int, among: np.ndarray, most: int) -> list[list[int]]:
        """Fold the phrases ``among`` (m,). One that is both clear and strong leads."""
        concepts = np.flatnonzero(among & self._sorts.phrase)
        strength = self._strength[c, concepts]
        merit = self._roles.clarity[c, concepts] * np.abs(strength)
        order = np.lexsort((-merit, ~self._roles.is_clear[c, concepts]))
        compared = compare(self._found, concepts[order], np.sign(strength[order]))
        return fold(compared, self._settings.same_images, most)

    def _cards(self, c: int, among: np.ndarray, most: int) -> list[Pick]:
        """Fold the concepts ``among`` (m,): the phrases first, then every sort, in order."""
        members = {group[0]: group for group in self._phrase_groups(c, among, most)}
        members |= {j: [j] for j in np.flatnonzero(among & ~self._sorts.phrase).tolist()}
        picks = {j: self.pick(c, j) for j in members}
        leaders = np.array(sorted(members, key=lambda j: _place(picks[j])), int)
        compared = compare(self._found, leaders, np.sign(self._strength[c, leaders]))
        cards = []
        # Two things that cover a class are in the same images, and still two.
        apart = self._sorts.distinct & (self._found.shares[c] > PART_OF_A_CLASS)
        for card in fold(compared, self._settings.same_images, apart=apart[leaders]):
            for part in self._with_one_name([picks[j] for j in card]):
                leader = self._leader(part)
                also = [j for pick in part for j in members[pick.concept] if j != leader.concept]
                cards.append(replace(leader, also=tuple(also)))
        return sorted(cards, key=_place)[:most]

    def _with_one_name(self, card: list[Pick]) -> list[list[Pick]]:
        """A pattern may span two things that words tell apart, such as a cup and its table.

        The clearest phrase names the card, and it must not hide a stronger one.
        """
        worded = [pick for pick in card if self._sorts.phrase[pick.concept] and pick.is_suspect]
        if not worded:
            return [card]
        name = max(worded, key=self._clarity)
        hidden = [pick for pick in worded if abs(pick.strength) > abs(name.strength)]
        return [[pick for pick in card if pick not in hidden], *([pick] for pick in hidden)]

    def _without_explained(self, picks: list[Pick], rivals: list[Pick]) -> list[Pick]:
        """Unflag a card that only follows stronger ones, among ``picks`` and ``rivals``.

        A phrase that only follows stronger phrases is dropped, since it names nothing of its own.
        """
        sorts = self._sorts
        suspects = [pick for pick in [*picks, *rivals] if pick.is_suspect]
        flagged: list[int] = []
        explained = set()
        for pick in sorted(suspects, key=lambda pick: -round(abs(pick.strength), 6)):
            j = pick.concept
            above = [i for i in flagged if sorts.phrase[i] or not sorts.phrase[j]]
            share = explained_share(self._found, pick.class_index, j, above) if above else 0
            stands_alone = sorts.column[j] or sorts.distinct[j]
            if share >= self._settings.explained and not stands_alone:
                explained.add(j)
            else:
                flagged.append(j)
        return [
            replace(pick, role="weak") if pick.concept in explained else pick
            for pick in picks
            if not (pick.concept in explained and sorts.phrase[pick.concept])
        ]

    def _leader(self, card: list[Pick]) -> Pick:
        """A name helps, so a phrase or else a column leads if it is about as exact as the best.

        A measurement never leads a distinct pattern: marking contrast does not remove a tag. A
        thing in part of a class is known more exactly than any phrase that sees no more of it, so
        the phrase is only its caption.
        """
        sorts = self._sorts
        card = sorted(card, key=_place)
        rivals = [pick for pick in card if pick.role == card[0].role]
        # A vague phrase can separate the class better than the true one, by also seeing the class.
        worded = [pick for pick in rivals if sorts.phrase[pick.concept]]
        name = max(worded, key=self._clarity, default=None)
        rivals = [pick for pick in rivals if pick == name or pick not in worded]
        c = card[0].class_index
        gaps = self._gaps[c]
        if things := [pick.concept for pick in rivals if sorts.distinct[pick.concept]]:
            covers_class = self._found.shares[c, things[0]] > PART_OF_A_CLASS
            sees_more = _CLEARLY_MORE * gaps[things[0]] < gaps
            can_lead = sorts.column | sorts.pattern | (sorts.phrase & (covers_class | sees_more))
            rivals = [pick for pick in rivals if can_lead[pick.concept]]
        is_thing = sorts.distinct[rivals[0].concept]
        best_gap = gaps[rivals[0].concept] if is_thing else max(gaps[p.concept] for p in rivals)
        exact = [
            pick for pick in rivals if gaps[pick.concept] >= self._settings.as_exact * best_gap
        ]

        def preference(pick: Pick) -> tuple[bool, bool, bool, float]:
            j = pick.concept
            merit = pick.prominence if sorts.distinct[j] else gaps[j]
            return sorts.phrase[j], sorts.column[j], sorts.distinct[j], merit

        leader = max(exact, key=preference)
        leader = replace(leader, prominence=card[0].prominence)
        if name and sorts.pattern[leader.concept] and leader.is_suspect:
            return replace(leader, caption=name.concept)
        return leader

    def _clarity(self, pick: Pick) -> float:
        return float(self._roles.clarity[pick.class_index, pick.concept])


def _place(pick: Pick) -> tuple[int, float, float, bool]:
    strength = round(abs(pick.strength), 6)
    return ROLES.index(pick.role), -round(pick.prominence, 4), -strength, pick.strength < 0
