"""The changes that the page has made to the marks, in words, and taking them back."""

import threading

from unspur.api import Run
from unspur.commands.amend import Amendment, Change
from unspur.concepts import titles
from unspur.concepts.catalog import Catalog
from unspur.concepts.concept import Concept
from unspur.errors import InputError
from unspur.run.marks_file import Mark


class History:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._changes: list[Change] = []
        self._unmarked: dict[str, Concept] = {}
        self._lock = threading.Lock()

    @property
    def catalog(self) -> Catalog:
        """The run's concepts, and those whose example images left the file with their last mark."""
        return self._run.concepts.including(*self._unmarked.values())

    def amend(self, amendment: Amendment) -> tuple[int | None, str]:
        """Returns a step to `undo`, or None if nothing changed, and what was done."""
        with self._lock:
            change = self._run.amend(amendment, *self._unmarked.values())
            if change is None:
                return None, ""
            self._changes.append(change)
            return len(self._changes) - 1, self._note(change)

    def undo(self, step: int) -> str:
        with self._lock:
            if not 0 <= step < len(self._changes):
                raise InputError("There is nothing to undo.")
            change = self._changes[step]
            if undone := self._run.take_back(change):
                return f"Undone. {self._note(undone)}"
            return f"Nothing was undone: {self._title(change)} has been changed elsewhere since."

    def _note(self, change: Change) -> str:
        """Remember a definition that the change removed, and say what it did."""
        before = change.before
        after = change.after
        title = self._title(change)
        if after is None:
            assert before is not None
            if before.examples:
                self._unmarked[before.concept] = self._run.concepts.of_mark(before)
            return f"{title} is no longer marked for {_scope(before)}."
        self._unmarked.pop(after.concept, None)
        if before == after:
            reason = f"the reason “{after.reason}”" if after.reason else "no reason"
            return f"{title} has {reason} for {_scope(after)}."
        decision = "fine" if after.accepted else "a shortcut"
        return f"{title} is marked as {decision} for {_scope(after)}."

    def _title(self, change: Change) -> str:
        mark = change.after or change.before
        assert mark is not None
        return f"“{titles.title(self._run.concepts.of_mark(mark))}”"


def _scope(mark: Mark) -> str:
    return "every class" if mark.class_name is None else f"“{mark.class_name}”"
