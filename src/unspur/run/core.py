"""A run: one data set, one model, the marks on it, and its repair."""

from __future__ import annotations

import codecs
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unspur.encode.encoder import Encoder
from unspur.encode.spec import EncoderSpec
from unspur.errors import InputError, some
from unspur.files import StrPath
from unspur.progress import log, quiet
from unspur.repair.linear import log_softmax
from unspur.run import marking, scoring
from unspur.run import marks as marks_file
from unspur.run.folder import Folder, Part
from unspur.run.kind import Fix, Kind, Request
from unspur.run.rows import Rows

if TYPE_CHECKING:
    import pandas as pd

    from unspur.models.model import Model
    from unspur.run.evaluation import Evaluation


class Run:
    """Open the run folder that `unspur.find` or `unspur.train` made.

    A model, transform or loader that was given as a Python object is not stored, and must be
    given again. ``ray`` is the address of a cluster that does the encoding.
    """

    def __init__(
        self,
        path: StrPath | Folder,
        *,
        model: Any = None,
        transform: Any = None,
        loader: Callable[[str], Any] | None = None,
        ray: str | None = None,
    ) -> None:
        self.folder = path if isinstance(path, Folder) else Folder(path)
        self.ray = ray
        self._given = model, transform, loader
        self._training: tuple[str | None, Rows] | None = None
        self._opened = self._identity()

    # The verbs.

    @property
    def findings(self) -> pd.DataFrame:
        """For each class, its concepts in the order of review. ``findings.csv`` holds the same."""
        return self.part("findings")["table"].copy()

    @property
    def marks(self) -> pd.DataFrame:
        """``concept, class, verdict, reason, examples``; a missing class means all classes."""
        import pandas as pd

        entries = [mark.to_json() for mark in marks_file.read(self.path)]
        return pd.DataFrame(entries, columns=["concept", "class", "verdict", "reason", "examples"])

    @property
    def suspects(self) -> pd.DataFrame:
        """The flagged findings that nobody has accepted as fine, by any of their synonyms."""
        flagged, marks = self.findings.query("flagged"), marks_file.read(self.path)

        def is_open(concept: str, also: str, class_name: str) -> bool:
            said = (marks_file.verdict(marks, c, class_name) for c in (concept, *also.split("; ")))
            first = next(filter(None, said), None)
            return not (first and first.accepted)

        return flagged.loc[list(map(is_open, flagged.concept, flagged.also, flagged["class"]))]

    def search(self, concept: str, *, examples: Sequence[StrPath] = ()) -> pd.DataFrame:
        """How any concept goes with each class, in the columns of `findings`."""
        from unspur.run.finding import search

        return search(self, concept, examples)

    def mark(
        self,
        *concepts: str,
        class_name: str | None = None,
        accept: bool = False,
        undo: bool = False,
        examples: Sequence[StrPath] | None = None,
        reason: str | None = None,
    ) -> list[str]:
        """Record that concepts must not matter to a class (default: any), or are fine.

        ``examples`` are images that define a new concept. Returns what was done, in sentences.
        """
        if not concepts:
            raise InputError("Name at least one concept to mark.")
        class_name = None if class_name is None else str(class_name)
        if undo:
            return marking.undo(self, concepts, class_name=class_name)
        return marking.mark(
            self,
            concepts,
            class_name=class_name,
            accept=accept,
            examples=examples or (),
            reason=reason or "",
        )

    def fix(
        self,
        method: str = "auto",
        *,
        val: Any = None,
        predictions: Any = None,
        threshold: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> Fix:
        """Fit a repair from the marks, replacing any earlier one.

        Args:
            val: labelled rows that the model was not trained on, with its ``predictions`` for them.
            threshold: for two classes, the probability at which the second is predicted.
            options: the method's own, such as ``ensemble`` (Holmex's lambda) or ``good``.
        """
        from unspur.metrics import decide

        decide(np.zeros((0, len(self.classes))), threshold)  # refuses a bad one before any work
        if val is None and predictions is not None:
            raise InputError("Here --predictions are the outputs for --val. Give both, or neither.")
        with self.folder.working():
            if advice := self._training_changed():
                raise InputError(f"The training data has changed. {advice}")
            marks = self.marks_in_force()
            held_out = None if val is None else self._held_out(val, predictions)
            options = {name: value for name, value in options.items() if value is not None}
            fix = self._kind.fit(self, Request(method, marks, held_out, seed, options))
            fix = replace(fix, marks=marks, threshold=threshold, stamp=self._stamp())
            self.folder.commit(fix=fix.to_part(), **fix.parts)
            self.report()
        return fix

    def predict(
        self, data: Any, *, predictions: Any = None, out: StrPath | None = None, **reading: Any
    ) -> pd.DataFrame:
        """``path, prediction`` and a probability for each class. Before a fix, the model's own.

        An unreadable image or an abstention has an empty prediction. ``out`` is a CSV to write the
        table to. ``reading`` may give ``embeddings`` and ``path_column``.
        """
        import pandas as pd

        from unspur.data.tables import write_csv
        from unspur.metrics import decide

        if out is not None:
            out = Path(out).expanduser()
            self._check_output(out, data, predictions)
        fix = self.current_fix()
        rows = self.rows(data, predictions=predictions, labelled=False, **reading)
        probabilities = self.probabilities(rows, fix)
        chosen = decide(probabilities, fix.threshold if fix else None)
        if len(blank := np.flatnonzero(chosen < 0)):
            why = "unreadable, or the model abstains" if self.is_bottleneck else "unreadable"
            listed = some(rows.data.paths[row] for row in blank)
            log.warning("No prediction for %d images (%s): %s.", len(blank), why, listed)
        names = np.array([*self.classes, ""], object)
        answers = pd.DataFrame({"path": rows.data.paths, "prediction": names[chosen]})
        table = pd.concat([answers, pd.DataFrame(probabilities, columns=self.classes)], axis=1)
        if out is not None:
            write_csv(table, out)
        return table

    def evaluate(self, data: Any, *, predictions: Any = None, **reading: Any) -> Evaluation:
        """Score labelled data before and after the fix. A ``group`` column is ground truth."""
        from unspur.run import evaluation

        rows = self.rows(data, predictions=predictions, **reading)
        result = evaluation.evaluate(self, rows)
        evaluation.warn_of_leaks(self, rows, result)
        evaluation.record(self, result)
        return result

    def explain(self, image: Any, *, predictions: Any = None) -> pd.DataFrame:
        """Why one image gets its prediction: concepts, and what each contributes."""
        rows = self.rows(image, predictions=predictions, labelled=False)
        if len(rows) != 1:
            raise InputError(f"That is {len(rows)} images. Explain one at a time.")
        if not rows.ok[0]:
            raise InputError(f"Cannot read {rows.files[0]}: {rows.failures[rows.files[0]]}")
        return self._kind.explain(self, rows, self.current_fix())

    def export(self, out: StrPath, *, weights: bool = False) -> Path:
        """Write the repaired model for use without unspur, or a weight for each training image."""
        from unspur.run import exporting

        return exporting.export(self, out, weights=weights)

    def module(self) -> Any:
        """The repaired model as a ``torch.nn.Module``."""
        from unspur.run import exporting

        return exporting.module(self)

    def report(self, *, embed_images: bool = False) -> Path:
        """Write ``findings.csv`` and ``report.html`` again, with any pictures inside if asked."""
        from unspur.run import cards

        self.write_findings()
        cards.write_report(self, embed_images=embed_images)
        return self.path / "report.html"

    # What the verbs are built from.

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def settings(self) -> dict[str, Any]:
        if self._identity() != self._opened:
            raise InputError(f"{self.path} was made again with another model. Open it again.")
        return self.folder.settings

    @property
    def kind(self) -> str:
        """``table``, ``model``, ``probe`` (the data alone), ``prototypes`` or ``concepts``."""
        return self.settings["kind"]

    @property
    def is_bottleneck(self) -> bool:
        return self.kind in ("prototypes", "concepts")

    @property
    def classes(self) -> list[str]:
        return self.settings["classes"]

    @property
    def class_vectors(self) -> np.ndarray | None:
        """(k, d) text vectors of the classes' names; None unless every class has words."""
        vectors = self.part("words")["classes"]
        return vectors if len(vectors) else None

    @property
    def background(self) -> np.ndarray:
        """(d,) the text vector that is subtracted from every phrase's."""
        return self.part("words")["background"]

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(EncoderSpec(**self.settings["encoder"]))

    @cached_property
    def model(self) -> Model:
        from unspur.models.loading import reopen_model

        source, transform, loader = self._given
        return reopen_model(self.settings["model"], source, transform=transform, loader=loader)

    @property
    def training(self) -> Rows:
        """The readable training rows that have been read: a sample, if ``find`` needed no more."""
        from unspur.run.training import load

        version = self.folder.version("rows")
        if self._training is None or self._training[0] != version:
            self._training = version, load(self)
        return self._training[1]

    @property
    def last_fix(self) -> Fix | None:
        """The stored fix, whether or not it is outdated."""
        part = self.folder.part("fix")
        return None if part is None else Fix.from_part(part)

    def marks_in_force(self) -> list[marks_file.Mark]:
        """The marks that a fix made now would follow."""
        return marks_file.in_force(marks_file.read(self.path), overlapping=self.is_bottleneck)

    def outdated(self) -> str | None:
        """What has changed since the stored fix, if anything."""
        fix = self.last_fix
        if fix and fix.stamp != self._stamp():
            return "The data, the model or the encoder"
        if fix and fix.marks != self.marks_in_force():
            return "The marks"
        return None

    def current_fix(self) -> Fix | None:
        """The fix to predict with, or None before any. Refuses an outdated one."""
        if what := self.outdated():
            again = f"unspur fix {shlex.quote(str(self.path))}"
            raise InputError(f"{what} changed after the last fix. Run `{again}`.")
        if (fix := self.last_fix) and (advice := self._training_changed(quick=True)):
            log.warning("The training data has changed since this fix. %s", advice)
        return fix

    def part(self, name: str) -> Part:
        """A part of the folder that every finished run has."""
        part = self.folder.part(name)
        if part is None:
            raise InputError(f"{self.path} has no {name}. Run `unspur find` or `train` again.")
        return part

    def rows(self, data: Any, *, predictions: Any = None, **reading: Any) -> Rows:
        """Read other data (by default its test split) with the training data's column names."""
        from unspur.data.dataset import read_data

        if predictions is not None and self.kind != "table":
            raise InputError("This run was not made with --predictions. Leave it out here too.")
        reading = {"split": "test"} | {k: v for k, v in reading.items() if v is not None}
        names = {name: self.settings["data"][name] for name in ("path_column", "label_column")}
        return Rows(self, read_data(data, **names | reading), predictions=predictions)

    def scores(self, concepts: Sequence[str], rows: Rows | None = None) -> np.ndarray:
        """(n, s) how much each row (default: `training`) shows each concept of `findings`."""
        return scoring.scores(self, concepts, self.training if rows is None else rows)

    def probabilities(self, rows: Rows, fix: Fix | None) -> np.ndarray:
        """(n, k), with a row of NaN for an unreadable image or an abstention."""
        return np.exp(log_softmax(np.asarray(self._kind.logits(self, rows, fix), np.float64)))

    def write_findings(self) -> None:
        from unspur.data.tables import write_csv

        write_csv(self.findings, self.path / "findings.csv")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}: {self.kind}, {len(self.classes)} classes)"

    def _repr_html_(self) -> str:
        from unspur.run import cards

        return cards.notebook_html(self)

    @property
    def _kind(self) -> Kind:
        if self.is_bottleneck:
            from unspur.run import bottlenecks

            return bottlenecks
        from unspur.run import blackbox

        return blackbox

    def _identity(self) -> list[Any]:
        return [self.folder.settings[name] for name in ("encoder", "model")]

    def _stamp(self) -> str:
        """Changes with the data, the encoder, and the user's model or the trained one."""
        return self.part("summary")["stamp"] + (self.folder.version("trained") or "")

    def _training_changed(self, *, quick: bool = False) -> str | None:
        """What to do, if the training data on disk is no longer what the run was made from."""
        from unspur.run import training

        with quiet():
            return training.again(self) if training.changed(self, quick=quick) else None

    def _check_output(self, out: Path, *inputs: Any) -> None:
        """Only earlier predictions may be overwritten, and not while they are an input."""
        if not out.exists():
            return
        is_input = any(
            isinstance(x, str | Path) and out.resolve() == Path(x).resolve() for x in inputs
        )
        if out.is_file() and not is_input:
            with out.open("rb") as file:
                start = file.readline(64).lstrip(codecs.BOM_UTF8)
            if not start or start.startswith(b"path,prediction,"):
                return
        raise InputError(
            f"{out} exists and is not an earlier result of predict. Choose a new name."
        )

    def _held_out(self, val: Any, predictions: Any) -> Rows:
        if predictions is None and self.kind == "table":
            predictions = self.settings["predictions"]
        rows = self.rows(val, predictions=predictions, split="val")
        _ = rows.y, rows.logits, rows.embeddings
        usable = rows.ok & ~np.isin(rows.keys, self.part("rows")["keys"].view("S32"))
        if not usable.any():
            raise InputError("Every --val image is a training image or unreadable. Give others.")
        if not usable.all():
            log.warning("Left out %d --val images: in training, or unreadable.", (~usable).sum())
        return rows.take(usable)
