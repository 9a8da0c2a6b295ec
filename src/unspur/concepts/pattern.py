"""A concept that ``find`` discovered in the pixels: ``pattern:12``."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from unspur.cache import digest
from unspur.concepts.concept import Concept, Sources
from unspur.concepts.image_features import Detector, features, stored_dictionary
from unspur.concepts.patch_dictionary import PatchDictionary
from unspur.concepts.regions import Regions
from unspur.data.boxes import Box
from unspur.errors import InputError
from unspur.run import pattern_files
from unspur.run.records import Findings
from unspur.run.rows import Rows

_CLOSE_UP = 2  # cells on each side of the best one
_MOSTLY = 0.75  # the share of its sightings that must fall in a fifth of the picture


class Pattern(Concept):
    """Its score is the log-odds that an image shows it."""

    PREFIX = "pattern:"

    @classmethod
    def parse(cls, name: str, sources: Sources) -> Self | None:
        if not name.lower().startswith(cls.PREFIX):
            return None
        return cls(re.sub(r":\s*0*(?=\d)", ":", name.lower()), sources)

    @property
    def number(self) -> int | None:
        digits = self.name.removeprefix(self.PREFIX)
        return int(digits) if digits.isdecimal() and len(digits) < 10 else None

    @property
    def own_level(self) -> float:
        return 0.0

    @property
    def definition(self) -> str:
        stored = self._stored
        return digest(stored.arrays["weight"]) if stored else ""

    @cached_property
    def dictionary(self) -> PatchDictionary:
        return stored_dictionary(self._arrays)

    @property
    def regions(self) -> Regions:
        return Regions(self.dictionary, self._arrays["regions"], self._arrays["levels"])

    def expand(self, rows: Rows | None = None) -> Sequence[Concept]:
        _ = self._arrays
        return [self]

    def scores(self, rows: Rows) -> np.ndarray:
        return self.score_together([self], rows)[:, 0]

    @classmethod
    def score_together(cls, concepts: Sequence[Self], rows: Rows) -> np.ndarray:
        """The patterns of one ``find`` share a dictionary, and so their features."""
        described: dict[str, list[np.ndarray]] = {}
        scores = []
        for pattern in concepts:
            key = pattern.dictionary.fingerprint
            if key not in described:
                described[key] = features(rows, pattern.dictionary)
            detector = Detector(pattern._arrays["weight"], float(pattern._arrays["bias"][0]))
            scores.append(detector(pattern._own(described[key])))
        return np.stack(scores, axis=1)

    def features(self, rows: Rows) -> list[np.ndarray]:
        return self._own(features(rows, self.dictionary))

    def _own(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        """A distinct thing is scored from its own clusters alone."""
        matches, _, _ = blocks
        return [matches[:, self._arrays["regions"]]] if self.is_distinct else blocks

    @property
    def is_distinct(self) -> bool:
        return bool(self._arrays["is_distinct"][0])

    @property
    def can_be_taught(self) -> bool:
        return True

    def boxes(self, rows: Rows) -> list[Box | None]:
        if not len(rows) or not self._arrays["is_local"][0]:
            return super().boxes(rows)
        maps = self.regions.evidence(rows.patch_features())
        down, across = np.unravel_index(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[1:])
        _, height, width = maps.shape
        cells = np.array([width, height])
        side = np.minimum(2 * _CLOSE_UP + 1, cells)
        corner = (np.c_[across, down] - _CLOSE_UP).clip(0, cells - side)
        return [tuple(box) for box in np.c_[corner / cells, (corner + side) / cells].tolist()]

    def usual_place(self) -> np.ndarray | None:
        place = self._arrays["place"].astype(np.float32)
        busiest_fifth = np.sort(place, axis=None)[-(place.size // 5) :]
        keeps_to_it = busiest_fifth.sum() > _MOSTLY * place.sum()
        return place / place.max() if self._arrays["is_local"][0] and keeps_to_it else None

    def title(self, *, high: bool | None = None) -> str:
        """With the word that ``find`` saw to fit, if any."""
        findings = self.sources.context.store.optional(Findings)
        names = findings.table["name"][findings.table.concept == self.name] if findings else ()
        caption = next(filter(None, names), "")
        return self.name.replace(":", " ") + (f" ({caption})" if caption else "")

    def keep(self) -> None:
        if self.number is not None:
            pattern_files.keep(self.sources.context.store, self.number)

    @cached_property
    def _stored(self) -> pattern_files.Definition | None:
        store = self.sources.context.store
        return None if self.number is None else pattern_files.read(store, self.number)

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        if self._stored is None:
            raise InputError(
                f"This run has no {self.name}. findings.csv lists its patterns. If the mark came "
                "from another run, copy that run's examples folder too."
            )
        if self._stored.encoder != self.sources.context.settings.encoder["revision"]:
            raise InputError(
                f"{self.name} was defined with another encoder. Run `unspur find` with that "
                "--encoder, or undo the mark and mark one of this run's patterns."
            )
        return dict(self._stored.arrays)
