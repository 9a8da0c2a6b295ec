"""The numbers that decide which phrases are seen, and which concepts are listed and folded."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RankingSettings:
    """A phrase's scores are in standard deviations of an image's scores over the vocabulary."""

    rows: int = 10
    """The most cards listed for a class, besides those that describe it or were asked for."""
    flag: float = 0.5
    """The least strength (Cohen's h) of a flagged card: 6% against none, or 62% against 38%.
    A card is listed from half of it."""
    seen: float = 1.8
    """The least mean score of the images that are counted as showing a phrase."""
    seen_if_unfamiliar: float = 3.5
    """The same for an unfamiliar phrase, since nonsense fits every image fairly well."""
    faint: float = 0.1
    """How far under the midpoint of the two groups a phrase's level lies. A thing that is small in
    its picture scores between them."""
    contrast: float = 1.2
    """The least difference in mean score between the images with and without a phrase. Under it,
    the encoder does not tell them apart."""
    split: float = 1.43
    """The least `split` between those two groups. Halving one bell curve gives 1.32, and the share
    of images on its high side would then mean nothing."""
    listed_clarity: float = 2.3
    """The least clarity of a listed phrase (see `unspur.detect.phrases.clarity`)."""
    flagged_clarity: float = 2.6
    """The least clarity of a flagged phrase."""
    clarity_in_a_strange_field: float = 4.2
    """Both of those, where the encoder cannot tell the classes apart by their names. It then takes
    a pictogram for a starfish, and a wafer for a stone wall."""
    same_images: float = 0.5
    """The likeness from which two concepts share a card (see `unspur.detect.folding.likeness`)."""
    explained: float = 0.65
    """A card is not flagged if stronger ones account for this share of its gap between classes."""
    as_exact: float = 0.7
    """A phrase or a column leads a card if it separates the class this well, as a share of what
    the card's best member does."""
    related: float = 0.4
    """The cosine from which two phrases are related. One that is this near a class's name
    describes the class, and one that is not this near any word of the vocabulary is unfamiliar."""
    follows_name: float = 0.35
    """A pattern is the class's own object if, inside classes, it correlates this much with the
    score of the class's name."""
    subtype: float = 0.15
    """The cosine with a class's name from which an animal or a plant is a kind of that class."""
