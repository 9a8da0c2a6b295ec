"""Everything that the review page can ask of a run, as plain data. Safe to call from threads."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from unspur.api import Run
from unspur.cache import digest
from unspur.commands.teach import teachable
from unspur.concepts import titles
from unspur.concepts.pattern import Pattern
from unspur.concepts.prototype import Prototype
from unspur.concepts.taught import Taught
from unspur.data.answers import Answer
from unspur.data.names import check_phrase
from unspur.errors import InputError
from unspur.page import lookup, questions, why
from unspur.page.downloads import Downloads
from unspur.page.held_out_sets import HeldOutSets
from unspur.page.history import History
from unspur.page.job import Job, Step, Task
from unspur.page.uploads import Uploads
from unspur.report import views
from unspur.report.cards import Cards
from unspur.report.marks import can_restore_marks, refresh_report_marks, staleness
from unspur.report.outcome import Compared, HeldOut, compared, outcome
from unspur.report.pictures import drawn, with_heat, with_map
from unspur.run.classifier import Classifier
from unspur.run.records import Experiments, Findings, Fix, StoredRows
from unspur.run.rows import Rows

CARDS_A_PAGE = 8
PICTURES_A_PAGE = 60
_MOST_SETS = 16
_SMALL = 320
_LARGE = 1024


class NoSuchImage(InputError):
    def __init__(self) -> None:
        super().__init__("This run has no such image. Reload the page.")


class Review:
    """``val`` is labelled data that is only measured on; ``predictions`` are outputs for it."""

    def __init__(self, run: Run, *, val: Any = None, predictions: Any = None) -> None:
        if predictions is not None and val is None:
            raise InputError("--predictions are your model's outputs for --val. Give both.")
        self.run = run
        self.history = History(run)
        self.job = Job()
        self.uploads = Uploads()
        self.downloads = Downloads(run)
        self.sets = HeldOutSets(run.training, run.concepts, val, predictions)
        self._warmed = False
        self._reading = threading.Lock()
        self._encoding = threading.Lock()
        self._measuring = threading.Lock()
        self._cards = lru_cache(1)(lambda versions: Cards(run.training, run.concepts))
        self._page = lru_cache(1)(_page_of_cards)
        self._compared = lru_cache(_MOST_SETS)(self._compare)
        self._patches = lru_cache(128)(self._encode_patches)
        self._drawn = lru_cache(512)(drawn)

    def close(self) -> None:
        self.job.cancel()
        self.uploads.close()
        self.downloads.close()

    @property
    def maker(self) -> Cards:
        """Made again when a fix or another command has changed the run."""
        with self._reading:
            return self._cards(self._versions())

    def state(self) -> dict[str, Any]:
        """What every open tab watches. ``version`` changes with all that a view's figures show."""
        job = self.job.status  # first, so that "done" never comes with old news
        maker = self.maker
        marks = maker.marks()
        stale = staleness(self.run.concepts)
        return {
            "run": self.run.path.name,
            "job": vars(job),
            "marks": [vars(mark) for mark in marks],
            "unnamed": _first_unnamed(marks, self.run.store.names()),
            "unanswered": maker.unanswered(marks),
            "next": _first_unmarked(maker, marks),
            "fix": self.run.store.version(Fix) if self.maker.fix else None,
            "stale": stale,
            "can_restore": can_restore_marks(self.run.concepts),
            "version": [*self._versions(), *self.sets.version],
            "answers": self._answers_version(),
            "evaluated": self.run.store.evaluations_version(),
        }

    # Looking.

    def cards(self, class_index: int | None, page: int) -> tuple[list[views.Card], int]:
        """A page of one class's cards or of the highlights, and how many more there are."""
        return self._page(self.maker, self._class(class_index), page, self._answers_version())

    def wall(self, class_index: int | None, page: int) -> tuple[list[views.Picture], int]:
        """A page of images to pick from, and how many more there are."""
        self._class(class_index)
        maker = self.maker
        rows, more = page_of(maker.shuffled(class_index), page, PICTURES_A_PAGE)
        return maker.pictures(rows, PICTURES_A_PAGE), more

    def search(self, text: str) -> views.Lookup:
        concept, low = lookup.meant(self.maker, self.history.catalog, text)
        return self.look_up(concept.name, low=low)

    def look_up(self, name: str, *, low: bool = False) -> views.Lookup:
        concept = self.history.catalog.named(check_phrase(name))
        with self._encoding:
            return lookup.look_up(self.maker, concept, low=low)

    def entries(self) -> list[views.Entry]:
        """Every mark, then the concepts that are taught and not marked."""
        maker = self.maker
        catalog = self.history.catalog
        listed = [(mark.concept, mark.class_name) for mark in self.run.store.marks()]
        marked = {name.casefold() for name, _ in listed}
        taught = self.run.store.answers()
        listed += [(one.concept, None) for name, one in taught.items() if name not in marked]
        entries = []
        for name, class_name in listed:
            concept = catalog.named(name)
            can_teach = maker.is_teachable(concept)
            is_own = isinstance(concept, Taught) and concept.base is None
            answers = len(maker.answers(concept.name))
            is_numbered = isinstance(concept.untaught, Pattern | Prototype)
            picture = maker.example(concept) if is_numbered else None
            title = titles.title(concept)
            entries.append(
                views.Entry(concept.name, title, class_name, can_teach, answers, is_own, picture)
            )
        return entries

    def warm(self) -> None:
        """Load the text tower and the embeddings once, while the first phrase is being typed."""
        if not self._warmed:
            self._warmed = True
            with self._encoding:
                self.run.context.encoder.warm_text()
            self.look_up("a photo")

    def image(
        self,
        picture_id: int,
        *,
        large: bool = False,
        box: views.Box | None = None,
        close: bool = False,
        heat: str | None = None,
        looks: str | None = None,
    ) -> bytes:
        """A new JPEG. On it may be a ``box``, a map of where the concept ``heat`` is, or one of
        where the model ``looks``, ``before`` the fix or ``after``."""
        row = self._row(picture_id)
        file = row.files[0]
        if not file:
            raise NoSuchImage
        context = self.run.context
        if large:
            jpeg = drawn(file, _LARGE, box, close, context.scale)
        else:
            jpeg = self._drawn(file, _SMALL, box, close, context.scale)
        if heat is None and looks is None:
            return jpeg
        with self._encoding:
            if heat is not None:
                direction = self.history.catalog.named(check_phrase(heat)).direction
                if direction is None:
                    return jpeg
                return with_heat(jpeg, self._patches(file) @ direction)
            classifier = self.run.classifier(self.maker.fix if looks == "after" else None)
            chosen = int(classifier.decide(classifier.probabilities(row))[0])
            heat_map = classifier.saliency(context.open_image(file, at_least=_SMALL), chosen)
            return jpeg if heat_map is None else with_map(jpeg, heat_map)

    def why(self, picture_id: int) -> views.Why:
        fix = self.maker.fix
        marks = fix.marks if fix else self.run.concepts.marks_in_force()
        with self._encoding:
            return why.explain(self.maker, self._row(picture_id), picture_id, self._stages(), marks)

    def is_training(self, picture_id: int) -> bool:
        return self.maker.row_of(picture_id) is not None

    # Teaching.

    def define(self, name: str, picture_ids: list[int]) -> str:
        """Make a concept that these images show. Returns its name."""
        rows = [self._training_row(picture_id) for picture_id in picture_ids]
        return questions.define(self.maker, self.history.catalog, name, rows).name

    def answer(self, name: str, answers: dict[int, Answer]) -> dict[int, Answer]:
        """Record ``answers`` by picture id, where None withdraws one. Returns what they were."""
        maker = self.maker
        catalog = self.history.catalog
        rows = {picture_id: self._training_row(picture_id) for picture_id in answers}
        earlier = questions.answers_by_content(maker, catalog.typed(name))
        questions.record(maker, catalog, name, {rows[one]: said for one, said in answers.items()})
        if maker.fix:
            refresh_report_marks(self.run.concepts)
        return {one: earlier.get(maker.rows.keys[row].decode()) for one, row in rows.items()}

    def teaching(self, name: str, class_name: str | None) -> views.Teaching:
        maker = self.maker
        if not maker.has_images:
            raise InputError("This run was made from embeddings, so it has no images to judge.")
        if class_name not in (None, *maker.classes):
            raise InputError("This run has no such class.")
        with self._encoding:
            return questions.so_far(maker, teachable(self.history.catalog, name), class_name)

    # Fixing.

    def start_probe(self, concept: str) -> None:
        before = self._versions()
        work = partial(self.run.probe, concept)
        self.job.start(
            Task(
                "the experiment",
                [Step("Testing the model", work)],
                lambda: self._versions() != before,
            )
        )

    def start_fix(self, method: str = "auto") -> None:
        last = self.run.last_fix
        work = partial(self.run.fix, method, threshold=last.threshold if last else None)
        if method == "auto" and not self.run.context.settings.is_bottleneck:
            step = Step("Getting ready to repair", work, has_steps=True)
        else:
            step = Step("Repairing the model and testing the repair", work)
        self._start("the fix", step)

    def start_revert(self, shown: str) -> None:
        """``shown`` is the fix that the tab showed, so that a second click does not undo this."""
        if shown != self.run.store.version(Fix):
            raise InputError("The fix has changed since this result was shown.")
        self._start("the way back", Step("Going back", self.run.revert))

    def start_measuring(self, name: str, choice: str | None, batch: int | None) -> None:
        """Add a held-out set, as `HeldOutSets.add` does, and measure on it."""
        folder = self.uploads.folder(batch) if batch else None
        work = partial(self.sets.add, name, choice, folder)
        self._start("the measuring", Step("Reading the images", work))

    def remove_set(self, name: str) -> None:
        with self._measuring:
            self.sets.remove(name)
            self.run.report()

    def start_controls(self) -> None:
        if task := self._controls():
            self.job.start(task)

    def outcome(self) -> views.Outcome | None:
        """What the stored fix does, even if the marks have moved on. None before any fix."""
        with self._measuring:
            version = self.run.store.version(Fix)
            maker = self.maker
            if maker.fix is None or version is None:
                return None
            sets: list[HeldOut | None] = [*self.sets.all()] or [None]
            return outcome(maker, maker.fix, [self._compared(version, one) for one in sets])

    def changed(self, kind: int) -> views.Strip:
        shown = self.outcome()
        if shown is None or not 0 <= kind < len(shown.changed):
            raise InputError("The fix has changed no such answers.")
        return shown.changed[kind]

    def download(self, name: str) -> Path:
        self.outcome()  # the card and the report hold its figures
        state = self.state()
        version = repr([state[key] for key in ("version", "marks", "answers", "evaluated")])
        return self.downloads.file(name, version, self.sets.largest())

    def _start(self, name: str, step: Step) -> None:
        """Take ``step`` in the background, then make the result that its tab will ask for."""
        before = (self._versions(), self.sets.version)

        def stored() -> bool:
            return (self._versions(), self.sets.version) != before

        steps = [step, Step("Comparing before and after", self.outcome)]
        self.job.start(Task(name, steps, stored, then=self._controls))

    def _versions(self) -> tuple[str | None, ...]:
        return tuple(map(self.run.store.version, (StoredRows, Findings, Experiments, Fix)))

    def _compare(self, version: str, held_out: HeldOut | None) -> Compared:
        maker = self.maker
        recorded = self.run.store.evaluations_version()
        if maker.fix is None or version != self.run.store.version(Fix):
            raise InputError("The fix has just been replaced. Reload the page.")
        done = compared(maker, maker.fix, version, held_out)
        if recorded != self.run.store.evaluations_version():
            self.run.report()
        return done

    def _controls(self) -> Task | None:
        """Fitting the fix again without its marks takes as long again, so it is a task apart."""
        shown = self.outcome()
        held_out = self.sets.named(shown.compared_on) if shown else None
        if not (held_out and shown and shown.measured and shown.measured.lacks_controls):
            return None
        if self.run.outdated():
            return None
        before = self.run.store.evaluations_version()
        work = partial(self.run.evaluate, held_out.rows, name=held_out.name)
        return Task(
            "the comparison without marks",
            [Step("Checking whether the marks helped. You can go on meanwhile", work)],
            lambda: self.run.store.evaluations_version() != before,
            gives_way=True,
        )

    def _answers_version(self) -> str:
        return digest(repr(self.run.store.answers()), repr(self.run.store.names()))

    def _stages(self) -> list[Classifier]:
        fix = self.maker.fix
        original = self.run.classifier(None)
        return [original, self.run.classifier(fix)] if fix else [original]

    def _class(self, index: int | None) -> str | None:
        if index is not None and not 0 <= index < len(self.run.classes):
            raise InputError("This run has no such class.")
        return None if index is None else self.run.classes[index]

    def _row(self, picture_id: int) -> Rows:
        maker = self.maker
        if held_out := self.sets.row(picture_id):
            return held_out
        return maker.rows.take(np.array([self._training_row(picture_id)]))

    def _training_row(self, picture_id: int) -> int:
        row = self.maker.row_of(picture_id)
        if row is None:
            raise NoSuchImage
        return row

    def _encode_patches(self, file: str) -> np.ndarray:
        encoder = self.run.context.encoder
        image = self.run.context.open_image(file, at_least=encoder.preprocessing.side)
        return encoder.patches([image])[0].astype(np.float16)


def page_of(items: Any, page: int, size: int) -> tuple[Any, int]:
    """One page of a list, an array or a table, and how many items come after it."""
    start = page * size
    end = start + size
    if page and start >= len(items):
        raise InputError("There is no such page: the list ends before it.")
    return items[start:end], max(0, len(items) - end)


def _first_unmarked(maker: Cards, marks: list[views.Mark]) -> str | None:
    """The address of the first flagged card that has no mark."""
    unmarked = maker.unmarked(marks)
    if not unmarked:
        return None
    priority = unmarked[0].priority
    place = maker.highlights().priority.tolist().index(priority)
    return f"./?page={place // CARDS_A_PAGE}#card-{priority}"


def _first_unnamed(marks: list[views.Mark], names: Mapping[str, str]) -> dict[str, Any] | None:
    """A shortcut that the report would call by its number."""
    for mark in marks:
        is_pattern = mark.concept.startswith(Pattern.PREFIX)
        if is_pattern and mark.verdict == "shortcut" and mark.concept not in names:
            return vars(mark)
    return None


def _page_of_cards(
    maker: Cards, class_name: str | None, page: int, answers: str
) -> tuple[list[views.Card], int]:
    table = maker.findings
    table = maker.highlights() if class_name is None else table[table["class"] == class_name]
    shown, more = page_of(table, page, CARDS_A_PAGE)
    return maker.cards(shown), more
