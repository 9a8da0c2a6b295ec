"""The plain data that the templates show. Nothing here knows a run or a file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from unspur.data.boxes import Box

if TYPE_CHECKING:
    from unspur.evaluate.conclusion import Conclusion

_FEW_CLASSES = 12


@dataclass(frozen=True)
class Picture:
    """One of the run's images. Its ``id`` is all that a browser learns of the file."""

    id: int
    label: str
    box: Box | None = None
    caption: str = ""
    close: bool = False
    """Show only the box, with a little around it."""
    drawing: str = ""
    """The name of a picture that is not one of the run's images: an edited one, or a map."""


@dataclass(frozen=True)
class Strip:
    """A few pictures out of ``count``. ``shows`` says that they have the concept in them."""

    title: str
    count: int | None
    pictures: list[Picture]
    shows: bool = False
    estimated: bool = False
    prefix: str = ""
    who: str = ""
    """A class's name, which goes between ``prefix`` and ``title`` and may be cut short."""


@dataclass(frozen=True)
class Pair:
    """A picture and an edited copy, each captioned with the model's answer."""

    original: Picture
    edited: Picture
    flipped: bool
    """The answers differ, and the experiment as a whole shows that this is no accident."""


@dataclass(frozen=True)
class ShownVerdict:
    """A verdict, or a check's outcome. ``tone`` is ``bad``, ``partly``, ``good`` or empty."""

    words: str
    tone: str
    evidence: str
    pairs: list[Pair] = field(default_factory=list)


@dataclass(frozen=True)
class Uses:
    """Whether the model uses a concept, and after a fix whether it still does."""

    before: ShownVerdict
    after: ShownVerdict | None = None
    can_test: bool = False
    of_original: bool = False
    """There is a fix, which ``before`` says nothing of."""


@dataclass(frozen=True)
class Card:
    """One concept in one class. ``concept`` is what a mark names; ``title`` is what people read."""

    concept: str
    title: str
    class_name: str
    priority: int
    """Its place in the run's order of review; 0 if it is not one of the findings."""
    role: str
    flagged: bool
    absent: bool
    summary: str
    here: float | None
    """The share of the class that shows it; None if that was not measured."""
    elsewhere: float | None
    uses: Uses
    cost: str = ""
    """What it costs the model on held-out images, in a sentence."""
    others: str = "other classes"
    also: list[str] = field(default_factory=list)
    low: bool = False
    """The card is about the low end of a quantity."""
    evidence: Strip | None = None
    exceptions: list[Strip] = field(default_factory=list)
    close_ups: Strip | None = None
    map: Picture | None = None
    heat: bool = False
    teachable: bool = False
    answers: int = 0
    reaches: list[str] = field(default_factory=list)
    """The titles of other cards that a mark on this one would decide."""


@dataclass(frozen=True)
class ClassEntry:
    index: int
    name: str
    images: int
    suspects: int


@dataclass(frozen=True)
class ClassSummary:
    """A class, and the titles of the first few concepts that go with it."""

    name: str
    images: int
    titles: list[str]


@dataclass(frozen=True)
class Outline:
    """What every view of a run has round it."""

    name: str
    about: str
    classes: list[ClassEntry]
    has_images: bool
    boxed: bool
    """The concepts are prototypes: boxes show them, and their names are guesses."""
    conclusions: list[str] = field(default_factory=list)

    @property
    def has_many_classes(self) -> bool:
        return len(self.classes) > _FEW_CLASSES


@dataclass(frozen=True)
class Mark:
    """``verdict`` is ``"shortcut"`` or ``"fine"``. No ``class_name`` means every class."""

    concept: str
    title: str
    class_name: str | None
    verdict: str
    reason: str = ""
    reaches: list[str] = field(default_factory=list)
    """Other concepts that the mark decides: a column's values, or a phrase's prototypes."""


@dataclass(frozen=True)
class Entry:
    """A line in the list of marks: one that is marked, or is taught and not marked yet."""

    concept: str
    title: str
    class_name: str | None
    teachable: bool
    answers: int
    is_own: bool
    """Only examples and answers define it, so it can be deleted."""
    picture: Picture | None
    """Of a concept whose title may be no more than a number."""


@dataclass(frozen=True)
class Used:
    """A concept that a bottleneck uses. ``change`` is ``"removed"``, ``"new"`` or empty."""

    concept: str
    title: str
    picture: Picture | None
    change: str = ""


@dataclass(frozen=True)
class Link:
    """The share of a class's images that show a concept. ``high`` is above the average class."""

    class_name: str
    share: float
    high: bool


@dataclass(frozen=True)
class Lookup:
    """One concept across the classes. ``links`` has every class, where it is commonest first."""

    concept: str
    title: str
    gallery: list[Picture]
    cards: list[Card]
    links: list[Link]
    heat: bool
    low: bool = False
    teachable: bool = False
    answers: int = 0
    note: str = ""
    reached: list[Used] = field(default_factory=list)
    reaches: list[str] = field(default_factory=list)
    """As `Card.reaches`."""
    related: dict[str, str] = field(default_factory=dict)
    """By concept, the titles of cards that have this phrase as a caption or as a member."""
    pictured: dict[str, str] = field(default_factory=dict)
    """By concept, the titles of other flagged cards that most of the gallery shows."""


@dataclass(frozen=True)
class Answered:
    """``answer`` is yes, no or unsure. ``is_odd`` says that it goes against the other answers."""

    picture: Picture
    answer: str
    is_odd: bool


@dataclass(frozen=True)
class Teaching:
    """A concept as taught so far. ``next`` are the ids of the images to ask about."""

    concept: str
    title: str
    class_name: str | None
    """The class of the card that the person came from. A mark here is for it, or else for all."""
    yes: int
    no: int
    state: str
    """``learning``, ``settled`` or ``cannot learn``."""
    predicted: str
    """How well the answers predict each other, as in "8 of 10"; empty before any."""
    answered: list[Answered]
    reaches: list[str]
    like: Strip
    """Its clearest cases, for a concept that has no words to go by."""
    links: list[Link]
    """The few classes where it is commonest, and that of the card."""
    unlisted: list[Link]
    exceptions: list[Strip]
    next: list[int]


@dataclass(frozen=True)
class Interval:
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Score:
    """Accuracy before and after a fix, on ``count`` images."""

    name: str
    count: int
    before: Interval
    after: Interval


@dataclass(frozen=True)
class Shift:
    """The concepts that count most for one class, before and after a fix."""

    class_name: str
    before: list[Used]
    after: list[Used]


@dataclass(frozen=True)
class Measured:
    """Before and after on one set of ``count`` held-out images."""

    name: str
    count: int
    estimated: bool
    headline: list[Score]
    groups: list[Score]
    controls: list[tuple[str, list[float]]] = field(default_factory=list)
    """Other models by name, with their figures in the order of ``headline``."""
    lacks_controls: bool = False
    notes: list[str] = field(default_factory=list)
    fell_most: Score | None = None
    """The group that lost most, unless ``headline`` has it."""


@dataclass(frozen=True)
class MeasuredSet:
    """Accuracy on one named set. ``removable`` is its name, if the page can remove it."""

    score: Score
    note: str
    removable: str | None


@dataclass(frozen=True)
class Earlier:
    """The fix that this one replaced. ``better`` says that it scored higher."""

    summary: str
    better: bool
    can_return: bool


@dataclass(frozen=True)
class Tested:
    """A marked concept, and whether the model uses it before the fix and after."""

    concept: str
    title: str
    uses: Uses
    teachable: bool


@dataclass(frozen=True)
class Repair:
    """What a fix did, apart from its accuracy."""

    method: str
    reasons: list[str]
    caveats: list[str]
    tested: list[Tested]
    shifts: list[Shift]


@dataclass(frozen=True)
class Outcome:
    """A fix as the page shows it. ``fix`` is its version in the store."""

    fix: str
    repair: Repair
    conclusion: Conclusion
    measured: Measured | None
    compared_on: str | None
    """The page's name for the set of ``measured``, if it has the images to run the controls on."""
    sets: list[MeasuredSet]
    earlier: Earlier | None
    changed: list[Strip]
    changed_in: str
    changed_in_training: bool
    offers_blend: bool
    """A caveat says that the model does better with the encoder beside it."""


@dataclass(frozen=True)
class Download:
    name: str
    title: str
    about: str


@dataclass(frozen=True)
class Reason:
    """A concept's part in one prediction. ``amount`` is negative where it counts against."""

    concept: str
    title: str
    amount: float
    box: Box | None = None
    heat: bool = False


@dataclass(frozen=True)
class Answer:
    """A model's likeliest classes for one image, best first, and why. It may abstain."""

    title: str
    stage: str
    """``before`` or ``after`` the fix."""
    chances: list[tuple[str, float]]
    reasons: list[Reason]
    looks: bool
    """A map can be drawn of where this model looks."""
    used: list[str] = field(default_factory=list)
    """The titles of concepts in the image that experiments show this model to use."""


@dataclass(frozen=True)
class Why:
    picture: Picture
    answers: list[Answer]
    change: str
    exact: bool
    """The reasons are terms of the model's own sum, and not an estimate."""
