"""The training rows of a run: reading them, storing them, and noticing when they change."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unspur.cache import content_keys
from unspur.data.dataset import Data, read_data
from unspur.data.tables import write_csv
from unspur.errors import InputError, some
from unspur.progress import log, quiet
from unspur.run import relocation, sampling, stamps
from unspur.run.context import Context
from unspur.run.marks_file import COLUMN_PREFIX
from unspur.run.records import StoredRows, Summary
from unspur.run.rows import Rows
from unspur.stats.moments import even_sample

MOST_CELLS = 30_000_000
"""Rows times classes, in a fit."""

_MOST_ROWS = 100_000  # in a fit
_QUICK_CHECK_ROWS = 50_000
_MOST_UNREADABLE = 0.1  # of a class; `find` looks for concepts that are this rare


class ReadRows(NamedTuple):
    """The outcome of reading some rows."""

    rows: Rows
    """Those that were readable."""
    numbers: np.ndarray
    """Their places among all the rows."""
    attempted: int
    failures: dict[int, str]


class TrainingData:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.store = context.store
        self._rows: Rows | None = None
        self._rows_version: str | None = None
        self._informative: Rows | None = None
        self._informative_key: object = None

    @property
    def rows(self) -> Rows:
        """The readable rows that have been read: a sample, if ``find`` needed no more."""
        version = self.store.version(StoredRows)
        if self._rows is None or self._rows_version != version:
            self._rows = self._load()
            self._rows_version = version
        return self._rows

    @property
    def row_numbers(self) -> np.ndarray:
        """The places of `rows` in the whole training data, ascending."""
        return self.store.read(StoredRows).used

    @property
    def counts(self) -> np.ndarray:
        """(k,) class sizes, with the rows that have not been read."""
        return np.array(self.store.read(Summary).counts)

    def is_sample(self, rows: Rows) -> bool:
        """Whether the training data has readable rows besides these."""
        return not self._is_all_read() or len(rows) < len(self.row_numbers)

    def contains(self, rows: Rows) -> np.ndarray:
        """(n,) bool: which of ``rows`` are copies of a training image."""
        return np.isin(rows.keys, self.store.read(StoredRows).hashes) & (rows.keys != b"")

    def sample(self, most: int) -> Rows:
        """At most ``most`` of `rows`, even over classes, in order of content."""
        return self._even_sample(self.rows, most)

    def for_fit(self, most: int | None = None) -> Rows:
        """`sample`, after reading the images for it that ``find`` did not need.

        With a table of outputs, only the images that can change a fit are read, and some rows are
        repeated to stand for the rest: see `sampling.for_fit`. They are not added to `rows`.
        """
        rows = self._informative_rows() if self.context.has_table else None
        if rows is None:
            self._read_more(self._enough(_MOST_ROWS))
            rows = self.rows
        return self._even_sample(rows, most or _MOST_ROWS)

    def everything(self) -> Rows:
        """`rows`, after reading every image that ``find`` did not need."""
        self._read_more(None)
        return self.rows

    def held_out(self, data: Any, predictions: Any = None, *, split: str = "val") -> Rows:
        """Labelled rows of other data, less any that are unreadable or are training images."""
        if predictions is None:
            predictions = self.context.settings.predictions
        rows = Rows.read(self.context, data, predictions=predictions, split=split)
        _ = rows.y, rows.logits, rows.embeddings  # computed now, so that `take` keeps them
        usable = rows.ok & ~self.contains(rows)
        if not usable.any():
            raise InputError("Every held-out image is a training image or unreadable. Give others.")
        if not usable.all():
            log.warning("Left out %d held-out images: in training, or unreadable.", (~usable).sum())
        return rows.take(usable)

    def read(self, rows: Rows, numbers: np.ndarray | None = None) -> ReadRows:
        """Encode the rows with these ``numbers`` (default: all), and run the user's model."""
        _ = rows.keys  # computed now, so that `take` keeps them
        if numbers is None:
            numbers = np.arange(len(rows))
        read = rows if len(numbers) == len(rows) else rows.take(numbers)
        ok = read.ok
        _ = read.embeddings, read.measurements, read.tiles
        if self.context.has_model:
            logits = self.context.model.logits(read.files, fast=True, ray=self.context.ray)
            read.logits = logits.astype(np.float32)
            ok = ok & ~np.isnan(read.logits).any(axis=1)
        failures = {
            numbers[row]: read.failures.get(read.files[row], "the model cannot read it")
            for row in np.flatnonzero(~ok)
        }
        used = read if ok.all() else read.take(ok)
        classes = self.context.classes
        counts = np.bincount(used.y, minlength=len(classes))
        if few := [name for name, count in zip(classes, counts, strict=True) if count < 2]:
            self._report_failures(rows, failures)
            raise InputError(
                f"Fewer than two images of {some(few)} could be read. Add or mend some."
            )
        return ReadRows(used, numbers[ok], len(numbers), failures)

    def save(self, rows: Rows, read: ReadRows | None = None) -> None:
        """Store all ``rows`` in a run that is being started. Those ``read`` become `rows`."""
        if read is None or (rows.data.embeddings is not None and read.attempted < len(rows)):
            read = self.read(rows)  # supplied embeddings cannot be read later, so all are kept
        stored = self._record(rows, read)
        summary = Summary(
            total=len(rows),
            read=read.attempted,
            counts=np.bincount(rows.y).tolist(),
            stamp=stamps.data_stamp(rows),
            inputs=stamps.inputs_stamp(self.context.settings, stored),
        )
        self.store.commit(stored, summary)

    def has_changed(self, *, quick: bool = False) -> bool:
        """Whether the training data on disk differs from what the run was made from.

        Data that is no longer there counts as unchanged. ``quick`` samples a large set.
        """
        location = self.context.settings.data
        if location.embeddings_given:
            return False
        stored = self.listed_rows()
        source = Path(location.source) if location.source else None
        if source and stored.data.root != Path(location.root):
            source = Path(relocation.rebased(str(source), location.root, stored.data.root))
        if quick and len(stored) > _QUICK_CHECK_ROWS:
            stored = stored.take(np.argsort(stored.keys)[:_QUICK_CHECK_ROWS])
            source = None
        if not source or not source.exists():
            keys = np.array(content_keys(stored.files), "S32")
            return bool(((keys != stored.keys) & (keys != b"")).any())
        try:
            with quiet():
                reading = location.reading(stored.data.root)
                data = read_data(source, reading=reading, classes=self.context.classes)
                now = Rows(self.context, data)
                return stamps.content_hash(now) != stamps.content_hash(stored)
        except InputError:
            return any(map(os.path.isfile, stored.files))

    def check_unchanged(self) -> None:
        if self.has_changed():
            raise InputError(f"The training data has changed. {self.store.how_to_remake}")

    def check_readable(self) -> None:
        """Refuse where so much of a class was unreadable that finding nothing proves nothing.

        It is for a run that has read every image.
        """
        counts = self.counts
        classes = self.context.classes
        lost = counts - np.bincount(self.rows.y, minlength=len(classes))
        worst = int((lost / counts).argmax())
        if lost[worst] > _MOST_UNREADABLE * counts[worst]:
            raise InputError(
                f"{lost[worst]:,} of the {counts[worst]:,} images of {classes[worst]!r} could not "
                f"be read, so the audit cannot pass. Mend or remove those listed in "
                f"{self.store.path / 'skipped.csv'}."
            )

    def _enough(self, most: int) -> int:
        """``most`` rows, or fewer if they would pass `MOST_CELLS`, but four for each class."""
        class_count = len(self.context.classes)
        affordable = min(most, MOST_CELLS // class_count)
        return max(affordable, 4 * class_count)

    def _even_sample(self, rows: Rows, most: int) -> Rows:
        return rows.take(even_sample(rows.y, rows.keys, self._enough(most)))

    def _is_all_read(self) -> bool:
        summary = self.store.read(Summary)
        return summary.read == summary.total

    def _first(self, rows: Rows, most: int | None) -> np.ndarray:
        """The numbers of the first ``most`` rows (None: all) in reading order."""
        turns = sampling.reading_order(rows)
        present = turns[turns >= 0]
        if most is None or len(present) <= most:
            return np.arange(len(rows))
        first_left_out = np.sort(present)[most]
        return np.flatnonzero(turns < first_left_out)

    def _read_more(self, most: int | None) -> None:
        """Add the `_first` rows to `rows`, unless they have been read."""
        if self._is_all_read():
            return
        with self.store.working():
            summary = self.store.read(Summary)
            rows = self.listed_rows()
            numbers = self._first(rows, most)
            if len(numbers) > summary.read:
                read = self._read_again(rows, numbers)
                self.store.commit(self._record(rows, read), replace(summary, read=read.attempted))

    def _informative_rows(self) -> Rows | None:
        """None where the images that have been read will do, or nearly all are needed."""
        if self._is_all_read():
            return None
        # A marked column costs nothing to read, so each of its values is sampled by itself.
        marked = {mark.concept.partition("=")[0] for mark in self.store.marks()}
        names = self.store.read(StoredRows).columns
        columns = [name for name in names if COLUMN_PREFIX + name.partition("=")[0] in marked]
        key = self.store.version(StoredRows), columns
        if self._informative_key != key:
            self._informative = self._read_informative(columns)
            self._informative_key = key
        return self._informative

    def _read_informative(self, columns: list[str]) -> Rows | None:
        rows = self.listed_rows()
        pool = self._first(rows, self._enough(_MOST_ROWS))
        pool = pool[rows.keys[pool] != b""]
        y = rows.y[pool]
        cells = rows.data.columns[columns].iloc[pool].assign(**{stamps.LABEL_KEY: y})
        strata = cells.groupby([*columns, stamps.LABEL_KEY]).ngroup().to_numpy()
        assert rows.logits is not None
        drawn = np.isin(pool, self.row_numbers)
        counts = sampling.for_fit(rows.logits[pool], y, rows.keys[pool], strata, drawn)
        if counts is None or drawn.all():
            return None
        read = self._read_again(rows, pool[counts > 0])
        log.info(
            "Read %s of %s images: those that the model is least sure of, and a sample.",
            f"{read.attempted:,}",
            f"{len(rows):,}",
        )
        if read.failures:
            listed = some((rows.data.paths[row] for row in read.failures), 3)
            log.warning("Skipped %d unreadable images: %s", len(read.failures), listed)
        repeats = counts[np.searchsorted(pool, read.numbers)]
        return read.rows.take(np.repeat(np.arange(len(repeats)), repeats))

    def _read_again(self, rows: Rows, numbers: np.ndarray) -> ReadRows:
        """`read`, for stored ``rows``. Refuses images that are no longer those of the run."""
        files = np.array(rows.files, object)[numbers]
        stored_keys = rows.keys[numbers]
        current_keys = np.array(content_keys(files.tolist()), "S32")
        gone = (stored_keys != b"") & (current_keys != stored_keys)
        if gone.any():
            raise InputError(
                f"{gone.sum()} training images have moved or changed "
                f"({some(files[gone], 2)}). {self.store.how_to_remake}"
            )
        return self.read(rows, numbers)

    def _record(self, rows: Rows, read: ReadRows) -> StoredRows:
        import pandas as pd

        self._report_failures(rows, read.failures)
        table = pd.DataFrame({"path": rows.data.paths, "file": rows.files}, dtype=object)
        return StoredRows(
            table=table.map(os.fsencode),
            columns=rows.data.columns,
            y=rows.y,
            keys=rows.keys.view(np.uint8).reshape(len(rows), -1),
            used=read.numbers,
            embeddings=read.rows.embeddings,
            measurements=read.rows.measurements,
            tiles=read.rows.tiles,
            logits=rows.logits if self.context.has_table else read.rows.logits,
        )

    def _load(self) -> Rows:
        stored = self.store.read(StoredRows)
        rows = self.listed_rows()
        if len(stored.used) != len(rows):
            rows = rows.take(stored.used)
        return Rows(
            self.context,
            rows.data,
            training_index=np.arange(len(rows)),
            y=rows.y,
            keys=rows.keys,
            ok=np.ones(len(rows), bool),
            embeddings=stored.embeddings,
            measurements=stored.measurements,
            tiles=stored.tiles,
            logits=rows.logits if self.context.has_table else stored.logits,
        )

    def listed_rows(self) -> Rows:
        """Every training row, read or not, where it is now: data that travels with the run wins."""
        stored = self.store.read(StoredRows)
        paths, files, root = relocation.locate(stored, self.context.settings.data, self.store.path)
        labels = np.array(self.context.classes, object)[stored.y].tolist()
        data = Data(paths, files, labels, stored.columns.reindex(range(len(paths))), root)
        known: dict[str, Any] = {"logits": stored.logits} if self.context.has_table else {}
        return Rows(self.context, data, y=stored.y, keys=stored.hashes, **known)

    def _report_failures(self, rows: Rows, failures: dict[int, str]) -> None:
        import pandas as pd

        listing = self.store.path / "skipped.csv"
        if not failures:
            listing.unlink(missing_ok=True)
            return
        paths = [rows.data.paths[row] for row in failures]
        reasons = list(failures.values())
        write_csv(pd.DataFrame({"path": paths, "reason": reasons}), listing)
        log.warning(
            "Skipped %d unreadable images, listed in %s: %s (%s)",
            len(paths),
            listing,
            some(paths, 3),
            reasons[0],
        )
