"""What each concept is to each class, and so whether it is worth a person's minute.

Most of what goes with a class is the class. So a strong link is flagged only with a reason to take
it for something else:

- it is too sharp for real evidence, which comes by degrees (see `Links`);
- it is a fact about the file, or a column that the user named;
- the encoder knows the classes by name, and plainly sees something else;
- it is the strongest link of the run, and hardly any other class has one like it.
"""

from dataclasses import dataclass

import numpy as np

from unspur.concepts.thresholds import RankingSettings
from unspur.detect.links import Links
from unspur.detect.phrases import Phrases, clarity
from unspur.detect.survey import Survey

CHANCE = 0.01
"""The corrected p-value under which a link is not chance."""

ROLES = ("suspect", "weak", "chance", "unseen", "class")
"""In the order of review."""

_PLAIN = 1.5  # a `sharpness`
_COMPARABLE = 2 / 3  # of another link's `Links.as_a_whole`
_MOST_PROMINENT = 4.0  # past this, sharper says no more


@dataclass(frozen=True)
class Discovered:
    """``q`` patterns that were found in the pixels of ``n`` rows."""

    names: list[str]
    scores: np.ndarray
    """(n, q) log-odds."""
    chosen_from: int
    """How many candidates these were the best of. P-values are corrected for that many."""
    is_distinct: np.ndarray
    """(q,) bool: the pattern is one sharp thing, and so not the same as another such pattern."""
    left_out: Survey | None = None
    """Of scores that no image had a share in fitting. Chance and sharpness are judged on these."""


@dataclass(frozen=True)
class Sorts:
    """Which of a survey's ``m`` concepts are of which sort, as (m,) bool."""

    phrase: np.ndarray
    column: np.ndarray
    pattern: np.ndarray
    distinct: np.ndarray
    quantity: np.ndarray
    """A column or a measurement with more than two values."""

    @property
    def fact(self) -> np.ndarray:
        """A column, or a yes or no about the file, such as its format."""
        return self.column | ~(self.phrase | self.pattern | self.quantity)


class Roles:
    """For ``k`` classes and ``m`` concepts: the ``phrases`` first, and the ``patterns`` last.

    ``follows_name`` (k, q) is the correlation of each pattern with each class's name.
    """

    def __init__(
        self,
        found: Survey,
        phrases: Phrases,
        sorts: Sorts,
        patterns: Discovered | None,
        follows_name: np.ndarray,
        settings: RankingSettings,
    ) -> None:
        self.found = found
        self.sorts = sorts
        self.settings = settings
        self._phrases = phrases
        self._patterns = patterns

        links = self._links()
        self.strength = links.strength
        """(k, m) Cohen's h; negative where the class lacks the concept."""

        self.is_counted = ~sorts.phrase | np.isfinite(found.levels)
        """(m,) False for a phrase whose presence the encoder cannot measure here."""
        is_absence = self.strength[:, sorts.phrase] < 0
        self.clarity = np.full(self.strength.shape, np.inf)
        """(k, m) see `phrases.clarity`; infinite for a concept that is not a phrase."""
        self.clarity[:, sorts.phrase] = clarity(found, phrases, is_absence)
        self.clarity[:, ~self.is_counted] = 0
        is_strange = phrases.knows_classes is False
        strange = settings.clarity_in_a_strange_field
        self.is_listed = self.clarity >= (strange if is_strange else settings.listed_clarity)
        self.is_listed &= np.abs(self.strength) >= settings.flag / 2
        """(k, m) bool: it may get a card without being asked for."""
        self.is_clear = self.clarity >= (strange if is_strange else settings.flagged_clarity)

        self.describes = np.zeros(self.strength.shape, bool)
        """(k, m) bool: it is a class under another word, or that class's own object."""
        names_another = is_absence & phrases.describes.any(axis=0)
        self.describes[:, sorts.phrase] = phrases.describes | names_another
        self.describes[:, sorts.pattern] = self._is_own_object(follows_name, links)
        self._has_reason = self.is_clear & self._reasons(links)

        # Without another reason, a near miss inside a class is the likeliest artefact.
        is_by_degrees = self._has_reason & (links.in_part < 1)
        prominence = np.where(is_by_degrees, links.as_a_whole, links.prominence)
        by_strength = np.abs(links.strength) / np.pi / settings.flag
        self.prominence = np.where(sorts.fact, by_strength, prominence).clip(max=_MOST_PROMINENT)
        """(k, m) the order of review among findings of one role."""

    def role(self, c: int, j: int) -> str:
        """One of `ROLES`."""
        if not self.is_counted[j]:
            return "class" if self._phrases.is_name[c, j] else "unseen"
        if self.describes[c, j]:
            return "class"
        if self.p_value(c, j) >= CHANCE:
            return "chance"
        is_strong = abs(self.strength[c, j]) >= self.settings.flag
        return "suspect" if is_strong and self._has_reason[c, j] else "weak"

    def leave_out(self, concepts: list[int]) -> None:
        """From now on they are neither listed nor flagged."""
        self.is_listed[:, concepts] = False
        self._has_reason[:, concepts] = False

    def p_value(self, c: int, j: int) -> float:
        """Corrected for all the concepts of its sort, and for the classes."""
        k, m = self.strength.shape
        found = self.found
        at = j
        classes = k if k > 2 else 1
        if self._patterns and self.sorts.pattern[j]:
            tests = self._patterns.chosen_from
            if self._patterns.left_out:
                found = self._patterns.left_out
                at = j - (m - len(self._patterns.names))
        elif self.sorts.phrase[j]:
            tests = self._phrases.chosen_from * classes
        else:
            tests = (~self.sorts.phrase & ~self.sorts.pattern).sum() * classes
        return min(1.0, float(found.p_values(c, np.array([at]))[0] * tests))

    def is_undecided(self, c: int, j: int) -> bool:
        """Whether more rows may turn a link that could be chance into a flagged one."""
        if self.role(c, j) != "chance" or not self._has_reason[c, j]:
            return False
        is_promising = self.found.p_values(c, np.array([j]))[0] < CHANCE
        standard_error = self.found.known.count[c, j].clip(1) ** -0.5
        may_be_strong = abs(self.strength[c, j]) + standard_error >= self.settings.flag
        return bool(is_promising and may_be_strong)

    def _links(self) -> Links:
        links = Links.of(self.found)
        if self._patterns and self._patterns.left_out:
            fair = Links.of(self._patterns.left_out)
            links.in_part[:, self.sorts.pattern] = fair.in_part
            links.as_a_whole[:, self.sorts.pattern] = fair.as_a_whole
        return links

    def _is_own_object(self, follows_name: np.ndarray, links: Links) -> np.ndarray:
        """(q,) bool: a pattern comes and goes, by degrees, with the name of a class that has it."""
        strength = links.strength[:, self.sorts.pattern]
        follows = follows_name * np.sign(strength) >= self.settings.follows_name
        is_object = follows & (np.abs(strength) >= self.settings.flag)
        is_sharp = links.prominence[:, self.sorts.pattern] >= 1
        return is_object.any(axis=0) & ~is_sharp.any(axis=0)

    def _reasons(self, links: Links) -> np.ndarray:
        """(k, m) bool: one of this module's reasons holds."""
        sorts = self.sorts
        is_appearance = ~sorts.phrase & ~sorts.pattern & ~sorts.column
        is_appearance[sorts.phrase] = self._phrases.is_appearance
        here = self.found.shares
        elsewhere = self.found.shares_elsewhere(np.ones(len(here)))
        here = np.where(links.strength > 0, here, 1 - here)
        elsewhere = np.where(links.strength > 0, elsewhere, 1 - elsewhere)
        # With the classes counted equally, most of the images that are like this are of this class.
        is_exclusive = here > (len(here) - 1) * elsewhere
        is_plain = self.found.sharpness >= _PLAIN
        # A word that comes by degrees in every class describes the whole data set.
        is_other_thing = sorts.phrase & ~is_appearance & (is_exclusive | is_plain)
        is_other_thing &= bool(self._phrases.knows_classes)
        # A class that the encoder knows is an object, and has a colour and a shape of its own.
        may_lead = is_plain | ~(is_appearance & bool(self._phrases.knows_classes))

        as_a_whole = np.where(self.is_clear & (links.strength > 0), links.as_a_whole, 0)
        as_a_whole[:, sorts.fact] = 0
        is_unexplained = may_lead & ~self.describes
        strongest = np.max(as_a_whole * is_unexplained, initial=0)
        by_class = np.sort(as_a_whole.max(axis=1, initial=0))
        third_class = by_class[-3] if len(by_class) > 2 else 0
        leads = (as_a_whole >= _COMPARABLE * strongest) & (_COMPARABLE * as_a_whole > third_class)
        return (links.prominence >= 1) | sorts.fact | is_other_thing | (leads & is_unexplained)
