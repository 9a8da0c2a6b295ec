"""The plain data that the templates show. Nothing here knows a run or a file."""

from dataclasses import dataclass, field

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the whole image."""


@dataclass(frozen=True)
class Picture:
    """One of the run's images. Its ``id`` is all that a browser learns of the file."""

    id: int
    label: str
    box: Box | None = None
    caption: str = ""


@dataclass(frozen=True)
class Strip:
    """A few pictures out of ``count``. ``shows`` says that they have the concept in them."""

    title: str
    count: int | None
    pictures: list[Picture]
    shows: bool = False
    estimated: bool = False


@dataclass(frozen=True)
class Lean:
    """Whether the model leans on a concept: in words, and as a ``level`` from 0 to 3."""

    words: str
    level: int | None = None
    detail: str = ""


@dataclass(frozen=True)
class Card:
    """One concept in one class. ``concept`` is what a mark names; ``title`` is what people read."""

    concept: str
    title: str
    class_name: str
    rank: int
    role: str
    flagged: bool
    absent: bool
    summary: str
    here: float
    elsewhere: float
    lean: Lean
    others: str = "other classes"
    also: str = ""
    evidence: Strip | None = None
    counterexamples: list[Strip] = field(default_factory=list)
    heat: bool = False


@dataclass(frozen=True)
class ClassEntry:
    index: int
    name: str
    images: int
    suspects: int


@dataclass(frozen=True)
class Outline:
    """What every view of a run has round it."""

    name: str
    about: str
    classes: list[ClassEntry]
    has_images: bool
    boxed: bool
    """The concepts are prototypes: boxes show them, and their names are guesses."""


@dataclass(frozen=True)
class Mark:
    """A verdict, ``"shortcut"`` or ``"fine"``. No ``class_name`` means every class."""

    concept: str
    title: str
    class_name: str | None
    verdict: str
    reason: str = ""
    reaches: list[str] = field(default_factory=list)
    """Other concepts that the mark decides: a column's values, or a phrase's prototypes."""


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
    examples: list[Picture] = field(default_factory=list)
    note: str = ""
    reached: list[Used] = field(default_factory=list)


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
class Outcome:
    """What a fix did, and on which images that was measured."""

    method: str
    reasons: list[str]
    caveats: list[str]
    held_out: bool
    estimated: bool
    headline: list[Score]
    groups: list[Score]
    changed: list[Strip]
    changed_in: str
    shifts: list[Shift]
    commands: list[tuple[str, str]]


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
    """A model's likeliest classes for one image, best first. None are given if it abstains."""

    title: str
    chances: list[tuple[str, float]]


@dataclass(frozen=True)
class Why:
    picture: Picture
    answers: list[Answer]
    heading: str
    reasons: list[Reason]
    exact: bool
    """The reasons are terms of the model's own sum, and not an estimate."""
