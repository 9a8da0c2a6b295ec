"""The labelled images that the page only measures on. Those that it added are kept in the run."""

import json
import shutil
import threading
import uuid
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from unspur.concepts.catalog import Catalog, is_learned
from unspur.concepts.image_features import encode_once
from unspur.data.names import check_phrase
from unspur.errors import InputError, some
from unspur.page import held_out_sources
from unspur.progress import log, quiet
from unspur.report.outcome import HeldOut
from unspur.report.render import counted
from unspur.run.folder import read_entries, write_json
from unspur.run.rows import Rows
from unspur.run.training_data import TrainingData
from unspur.run.validation import stored_validation

_FOLDER = "held-out"
_EXAMPLE = '{"name": "Second clinic", "choice": "test.csv", "upload": null}'


@dataclass(frozen=True)
class _Added:
    """``choice`` is one of `HeldOutSets.choices`. ``upload`` is a folder beside the list."""

    name: str
    choice: str | None
    upload: str | None

    def __post_init__(self) -> None:
        if self.upload is not None:
            uuid.UUID(self.upload)  # the folder is deleted with the set, so it must be one of ours


class HeldOutSets:
    """``val`` takes the place of the images that ``find`` kept. ``predictions`` are for it."""

    def __init__(
        self, training: TrainingData, catalog: Catalog, val: Any, predictions: Any
    ) -> None:
        self._training = training
        self._catalog = catalog
        self._folder = (training.store.path / _FOLDER).resolve()
        self._list = self._folder / "sets.json"
        self._lock = threading.RLock()
        self._next_id = int(training.counts.sum())
        self._read: dict[_Added, HeldOut | None] = {}
        self._given = []
        if val is not None:
            name = Path(val).name if isinstance(val, str | Path) else "the given images"
            self._given.append(self._numbered(name, training.held_out(val, predictions)))
        elif kept := stored_validation(training):
            self._given.append(self._numbered("validation set", kept))

    @cached_property
    def choices(self) -> dict[str, tuple[Path, str]]:
        return held_out_sources.choices(self._training)

    def unmeasured(self) -> list[str]:
        """The `choices` that are not among the sets yet."""
        taken = {added.choice for added in self._added()} | self._given_choices
        return [choice for choice in self.choices if choice not in taken]

    @cached_property
    def _given_choices(self) -> set[str]:
        given = {file for one in self._given for file in one.rows.files}
        return held_out_sources.holding(self._training, self.choices, given) if given else set()

    @property
    def version(self) -> list[str]:
        return [added.name for added in self._added()]

    def all(self) -> list[HeldOut]:
        """The largest first."""
        with self._lock:
            found = [*self._given, *filter(None, map(self._load, self._added()))]
        return sorted(found, key=lambda one: -len(one.rows))

    def largest(self) -> HeldOut | None:
        return next(iter(self.all()), None)

    def named(self, name: str | None) -> HeldOut | None:
        return next((one for one in self.all() if one.name == name), None)

    def row(self, picture_id: int) -> Rows | None:
        for one in [*self._given, *filter(None, list(self._read.values()))]:
            if 0 <= picture_id - one.first_id < len(one.rows):
                return one.rows.take(np.array([picture_id - one.first_id]))
        return None

    def add(self, name: str, choice: str | None, batch: Path | None) -> None:
        """One of the `choices`, or the ``images`` of an upload. ``batch`` may also hold outputs."""
        added = _Added(name, choice, uuid.uuid4().hex if batch else None)
        try:
            if batch and added.upload:
                self._folder.mkdir(exist_ok=True)
                shutil.move(batch, self._folder / added.upload)
            read = self._from_source(added)
            self._check_new(read)
        except BaseException:  # a cancel too
            self._delete_upload(added)
            raise
        added = replace(added, name=read.name)
        with self._lock:
            self._read[added] = read
            self._write([*self._added(), added])

    def remove(self, name: str) -> None:
        with self._lock:
            listed = self._added()
            self._write([added for added in listed if added.name != name])
            for added in listed:
                if added.name == name:
                    self._read.pop(added, None)
                    self._delete_upload(added)
                    self._training.store.forget_evaluation(name)

    def _added(self) -> list[_Added]:
        return read_entries(self._list, _parse, _EXAMPLE)

    def _write(self, listed: list[_Added]) -> None:
        write_json(self._list, [asdict(added) for added in listed])

    def _delete_upload(self, added: _Added) -> None:
        if added.upload:
            shutil.rmtree(self._folder / added.upload, ignore_errors=True)

    def _check_new(self, new: HeldOut) -> None:
        for old in self.all():
            if np.array_equal(np.sort(old.rows.keys), np.sort(new.rows.keys)):
                raise InputError(f"These images are measured already, as “{old.name}”.")
        evaluated = [figures["name"] for figures in self._training.store.evaluations()]
        if new.name in [*evaluated, *self.version, *(one.name for one in self._given)]:
            raise InputError(f"There is already a set called “{new.name}”. Give another name.")

    def _load(self, added: _Added) -> HeldOut | None:
        if added not in self._read:
            try:
                self._read[added] = self._from_source(added)
            except InputError as error:
                log.warning("The held-out set %r cannot be read. %s", added.name, error)
                self._read[added] = None
        return self._read[added]

    def _from_source(self, added: _Added) -> HeldOut:
        training = self._training
        folder = self._folder / added.upload if added.upload else None
        unused: list[str] = []
        if added.choice in self.choices:
            name = added.choice
            source, split = self.choices[name]
            rows = Rows.read(training.context, source, split=split)
        elif folder and (folder / "images").is_dir():
            name, rows, unused = held_out_sources.uploaded(training, folder / "images")
        else:
            raise InputError("Choose the held-out images first.")
        outputs = next((folder / "outputs").glob("*"), None) if folder else None
        shortcuts = [mark for mark in training.store.marks() if not mark.accepted]
        if any(is_learned(self._catalog.of_mark(mark)) for mark in shortcuts):
            encode_once(rows)  # they will be split by these concepts
        usable, left_out = _usable(training, rows, outputs)
        name = check_phrase(added.name) if added.name.strip() else name
        held_out = self._numbered(name, usable)
        return replace(held_out, left_out=" ".join([*unused, left_out]).strip(), is_removable=True)

    def _numbered(self, name: str, rows: Rows) -> HeldOut:
        """Each set gets new picture ids, so that an old view cannot show another set's image."""
        with self._lock:
            first_id = self._next_id
            self._next_id += len(rows)
        return HeldOut(name, rows, first_id)


def _parse(text: bytes) -> tuple[_Added, ...]:
    return tuple(_Added(**entry) for entry in json.loads(text))


def _usable(training: TrainingData, rows: Rows, outputs: Path | None) -> tuple[Rows, str]:
    """The rows that can be measured on, and a sentence on the rest."""
    labels = np.array(rows.data.labels)
    is_known = np.isin(labels, training.context.classes)
    labelled = rows.take(is_known) if is_known.any() else rows
    with quiet():
        usable = training.held_out(labelled.data, outputs)
    mistyped = int((~is_known).sum())
    trained_on = int(training.contains(labelled).sum())
    unreadable = len(labelled) - len(usable) - trained_on
    parts = []
    if mistyped:
        strays = some(sorted(set(labels[~is_known].tolist())))
        parts.append(f"{counted(mistyped, 'image')} with a label that is not a class ({strays})")
    if trained_on:
        parts.append(counted(trained_on, "training image"))
    if unreadable:
        parts.append(counted(unreadable, "unreadable file"))
    return usable, f"Left out: {', '.join(parts)}." if parts else ""
