"""The public verbs, which the command line, the review page and the demo all call."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from unspur import methods
from unspur.commands.amend import Amendment, Change, amend_mark, take_back_change
from unspur.commands.explain import explain_prediction
from unspur.commands.mark import add_marks, forget_concept, name_concept, remove_marks
from unspur.commands.output_files import OutputFile
from unspur.commands.predict import concept_scores, prediction_table
from unspur.commands.revert import earlier_fix, restore_marks
from unspur.concepts import scope
from unspur.concepts.concept import Concept
from unspur.data.reading import ReadingOptions
from unspur.detect.recount import with_taught_counts
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.errors import InputError, some
from unspur.experiments.stored import has_lapsed_verdicts, with_current_verdicts
from unspur.files import StrPath
from unspur.kinds import concept_catalog, original_classifier
from unspur.progress import log
from unspur.repair import own_training
from unspur.repair.fix_input import FixInput
from unspur.report.marks import refresh_report_marks
from unspur.run.classifier import Classifier
from unspur.run.context import Context
from unspur.run.records import Findings, Fix
from unspur.run.rows import Rows
from unspur.run.store import RunStore
from unspur.run.training_data import TrainingData

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from unspur.commands.probe import Probe
    from unspur.commands.teach import Progress
    from unspur.evaluate.evaluation import Evaluation
    from unspur.evaluate.version_check import VersionCheck
    from unspur.repair.own_training import Augment

_CHANGES = {"inputs": "The data, the model, the encoder or the vocabulary", "marks": "The marks"}


def find(
    data: Any,
    out: StrPath,
    *,
    predictions: Any = None,
    model: Any = None,
    model_classes: Any = None,
    architecture: str | None = None,
    transform: Any = None,
    loader: Any = None,
    trust_outputs: bool = False,
    val: Any = None,
    columns: Sequence[str] | None = None,
    unit: str | None = None,
    phrases: Sequence[str] | None = None,
    vocabulary: StrPath | Sequence[str] | None = None,
    class_names: Any = None,
    ranking: str = "shortcuts",
    background: str = "other",
    tiles: bool = False,
    read_all: bool = False,
    embed_images: bool = False,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    embeddings: Any = None,
    pixel_range: str | Sequence[float] | None = None,
    ray: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> Run:
    """Rank the concepts that go with each class of ``data``, and make the run folder ``out``.

    Args:
        predictions: a table of your model's outputs. Or give the ``model`` itself, or neither.
        architecture: timm's or torchvision's name for a ``model`` that is a file of weights.
        trust_outputs: go on even if they are no better than chance on ``data``.
        val: labelled images that the model was not trained on, for each finding's ``cost``. By
            default the ``val`` split beside ``data``; ``"none"`` for no such images.
        columns: metadata columns to audit, such as a site.
        unit: a column whose rows belong together, such as a patient's.
        phrases: added to the ``vocabulary``, which is a list or a file of phrases.
        ranking: ``shortcuts``, or ``holmex`` for the paper's, with its ``background`` word.
        tiles: also score parts of each image, for small marks.
        read_all: read every image, not only as many as the ranking needs.
        pixel_range: the values for black and white in deep images; by default, measured.
        reading: how to read ``data``, such as ``label_column`` or ``target``. See `ReadingOptions`.
    """
    options = dict(locals())
    from unspur.commands.find import find_shortcuts

    del options["embed_images"]
    run = Run(find_shortcuts(**options))
    _warn_of_evaluations_to_repeat(run.store)
    run.report(embed_images=embed_images)
    return run


def train(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    backbone: StrPath | None = None,
    train_backbone: bool | None = None,
    epochs: int | None = None,
    seed: int = 0,
    vocabulary: StrPath | Sequence[str] | None = None,
    phrases: Sequence[str] = (),
    embed_images: bool = False,
    **options: Any,
) -> Run:
    """Train an interpretable classifier, and report the concepts that it uses.

    Args:
        kind: ``prototypes`` (PIP-Net) or ``concepts`` (a sparse head on phrases).
        backbone: for prototypes, a hub name or a folder: a ConvNeXt or a vision transformer.
        train_backbone: train it too. By default, only where there is a GPU.
        vocabulary: a list or a file of phrases, in place of the default one. They are the concepts,
            or the names to suggest for prototypes. ``phrases`` are added to them.
        options: as for `unspur.find`, such as ``encoder``, ``embeddings`` or ``class_names``.
    """
    given = dict(locals())
    from unspur.commands.train import train_bottleneck

    del given["embed_images"]
    del given["options"]
    run = Run(train_bottleneck(**given, **options))
    _warn_of_evaluations_to_repeat(run.store)
    run.report(embed_images=embed_images)
    return run


def embed(
    data: Any,
    *,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    tiles: bool = False,
    path_column: str | None = None,
    images: StrPath | Sequence[StrPath] | None = None,
    pixel_range: str | Sequence[float] | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Encode every image of every split. Returns ``path, problem``; empty for a good image."""
    import pandas as pd

    from unspur.data.dataset import read_data
    from unspur.data.images import choose_scale
    from unspur.encode.encoder import Encoder

    read = read_data(data, split=None, labelled=False, path_column=path_column, images=images)
    chosen = Encoder.choose(encoder, exact=exact)
    chosen.scale = choose_scale(read.files, pixel_range)
    encoded = chosen.images(read.files, tiles=tiles, ray=ray)
    problems = [encoded.failures.get(file, "") for file in read.files]
    return pd.DataFrame({"path": read.paths, "problem": problems})


def _warn_of_evaluations_to_repeat(store: RunStore) -> None:
    if names := store.evaluations_to_repeat():
        log.warning(
            "These evaluations were of another model or repair, so the record leaves them out: "
            "%s. Their figures stay in evaluation.json. Run `unspur evaluate` again after `fix`.",
            some(names),
        )


class Run:
    """Open the run folder that `unspur.find` or `unspur.train` made.

    A model, transform or loader that was given as a Python object is not stored, and must be
    given again. ``ray`` is the address of a cluster that does the encoding.
    """

    def __init__(
        self,
        path: StrPath | TrainingData,
        *,
        model: Any = None,
        transform: Any = None,
        loader: Callable[[str], Any] | None = None,
        ray: str | None = None,
    ) -> None:
        if isinstance(path, TrainingData):
            self.training = path
        else:
            store = RunStore(path)
            context = Context(store, model=model, transform=transform, loader=loader, ray=ray)
            self.training = TrainingData(context)
        self.context = self.training.context
        self.store = self.training.store
        self.concepts = concept_catalog(self.training)

    # What the run holds.

    @property
    def path(self) -> Path:
        return self.store.path

    @property
    def kind(self) -> str:
        """``table``, ``model``, ``probe`` (the data alone), ``prototypes`` or ``concepts``."""
        return self.context.settings.kind

    @property
    def classes(self) -> list[str]:
        return self.context.classes

    @property
    def findings(self) -> pd.DataFrame:
        """What goes with each class, in the order of review. ``findings.csv`` holds the same."""
        counted = with_taught_counts(self.store.read(Findings).table, self.concepts)
        return with_current_verdicts(counted, self.concepts)

    @property
    def conclusions(self) -> list[str]:
        """Faults of the data as a whole, such as classes that come from different sources."""
        return list(self.store.read(Findings).conclusions)

    @property
    def marks(self) -> pd.DataFrame:
        """``concept, class, verdict, reason, examples``; a missing class means all classes."""
        import pandas as pd

        entries = [mark.to_json() for mark in self.store.marks()]
        return pd.DataFrame(entries, columns=["concept", "class", "verdict", "reason", "examples"])

    @property
    def suspects(self) -> pd.DataFrame:
        """The flagged findings that nobody has accepted as fine, by any member of their card."""
        flagged = self.findings.query("flagged")
        marks = self.store.marks()

        def is_open(concept: str, also: str, class_name: str) -> bool:
            for member in [concept, *also.split("; ")]:
                if mark := scope.deciding_mark(marks, self.concepts.named(member), class_name):
                    return not mark.accepted
            return True

        still_open = map(is_open, flagged.concept, flagged.also, flagged["class"])
        return flagged.loc[list(still_open)]

    @property
    def last_fix(self) -> Fix | None:
        """The stored fix, whether or not it is outdated."""
        return self.store.optional(Fix)

    def outdated(self) -> str | None:
        """``inputs`` or ``marks``, if those have changed since the stored fix."""
        fix = self.last_fix
        return methods.what_changed(fix, self.concepts) if fix else None

    def current_fix(self) -> Fix | None:
        """The fix to predict with, or None before any. Refuses an outdated one."""
        fix = self.last_fix
        if fix is None:
            return None
        if what := methods.what_changed(fix, self.concepts):
            raise InputError(
                f"{_CHANGES[what]} changed after the last fix. Run `{self._fix_command()}`."
            )
        if self.training.has_changed(quick=True):
            advice = self.store.how_to_remake
            log.warning("The training data has changed since this fix. %s", advice)
        return fix

    def classifier(self, fix: Fix | None) -> Classifier:
        """The model as ``fix`` repairs it; with None, the unrepaired one."""
        original = original_classifier(self.training)
        return methods.load(fix, original) if fix else original

    def rows(self, data: Any, *, predictions: Any = None, **reading: Any) -> Rows:
        """Other data, by default its test split, read as the training data was."""
        if isinstance(data, Rows):
            return data
        return Rows.read(self.context, data, predictions=predictions, **reading)

    # The verbs.

    def search(self, concept: str, *, examples: Sequence[StrPath] = ()) -> pd.DataFrame:
        """How any concept goes with each class, in the columns of `findings`."""
        from unspur.commands.find import search

        if not examples:
            return search(self.training, self.concepts.typed(concept))
        files = [Path(file).absolute() for file in examples]
        return search(self.training, self.concepts.from_examples(concept, files))

    def mark(
        self,
        *concepts: str,
        class_name: str | None = None,
        accept: bool = False,
        undo: bool = False,
        examples: Sequence[StrPath] | None = None,
        reason: str | None = None,
        name: str | None = None,
    ) -> list[str]:
        """Record that concepts must not matter to a class (default: any), or are fine.

        ``examples`` are images that define a new concept. Without a ``reason``, a mark keeps the
        one that it had. ``name`` is the title that people read; given alone, it leaves a marked
        concept's marks as they are. Returns what was done, in sentences.
        """
        if not concepts:
            raise InputError("Name at least one concept to mark.")
        class_name = None if class_name is None else str(class_name)
        if name is not None:
            if len(concepts) > 1 or undo:
                raise InputError(
                    "--name is the title of one concept. Give just one, and no --undo."
                )
            is_marked = any(map(self.concepts.typed(concepts[0]).is_covered_by, self.store.marks()))
            said = []
            if not is_marked or class_name or accept or examples or reason is not None:
                how: dict[str, Any] = {"accept": accept, "examples": examples, "reason": reason}
                said = self.mark(*concepts, class_name=class_name, **how)
            return [*said, self.rename(concepts[0], name)]
        if undo:
            said = remove_marks(self.concepts, concepts, class_name=class_name)
        else:
            said = add_marks(
                self.training,
                self.concepts,
                concepts,
                class_name=class_name,
                accept=accept,
                examples=examples or (),
                reason=reason,
            )
        refresh_report_marks(self.concepts)
        return said

    def rename(self, concept: str, name: str) -> str:
        """Give a concept the title that people read, with no mark. It keeps its id."""
        said = name_concept(self.concepts, self.concepts.typed(concept), name)
        self.report()
        return said

    def forget(self, concept: str) -> None:
        """Remove a concept's marks, answers and title. One that they defined is then gone."""
        forget_concept(self.concepts, self.concepts.typed(concept).name)
        self.report()

    def amend(self, amendment: Amendment, *unsaved: Concept) -> Change | None:
        """Change single fields of one mark, and no other. Returns the change, if there was one."""
        change = amend_mark(self.concepts.including(*unsaved), amendment)
        refresh_report_marks(self.concepts)
        return change

    def take_back(self, change: Change) -> Change | None:
        """Undo what `amend` did, as far as nobody has changed it since."""
        undone = take_back_change(self.store, change)
        refresh_report_marks(self.concepts)
        return undone

    def teach(
        self,
        concept: str,
        answers: Any = None,
        *,
        count: int = 10,
        new: bool = False,
        clear: bool = False,
    ) -> list[str]:
        """Record which training images show a concept, and return the next ones to judge.

        Args:
            answers: a table of ``path, shows``, or a mapping from a path to True, False,
                ``"unsure"``, or None to withdraw an answer. An image's latest answer counts.
            new: the answers alone define the concept; its name is not read as a phrase.
            clear: first withdraw all the earlier answers.

        Returns:
            Paths as the training table spells them; none when more answers would not help.
        """
        from unspur.commands.teach import teach_concept

        asked = teach_concept(
            self.training, self.concepts, concept, answers, count=count, new=new, clear=clear
        )
        if answers is not None or clear:
            self._write_findings()
            if has_lapsed_verdicts(self.concepts):
                self.report()
        return asked

    def answers(self, concept: str) -> pd.DataFrame:
        """``path, shows``: what has been said of a concept, as `teach` reads it."""
        from unspur.commands.teach import listed_answers, teachable

        return listed_answers(teachable(self.concepts, concept))

    def progress(self, concept: str) -> Progress:
        """How well a concept's answers predict each other, and whether more would help."""
        from unspur.commands.teach import progress, teachable

        return progress(teachable(self.concepts, concept))

    def probe(self, *concepts: str) -> Probe:
        """Run experiments on the model, and on its repair if there is a current one.

        With no ``concepts``, a standard set: blanking, cropping, tinting, blurring and JPEG.
        """
        from unspur.commands.probe import run_probe

        named = [self.concepts.typed(name) for name in concepts]
        fix = None if self.outdated() else self.last_fix
        original = self.classifier(None)
        repaired = self.classifier(fix) if fix else None
        result = run_probe(original, repaired, named, self.concepts)
        self.report()
        return result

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
        from unspur.evaluate import controls

        if val is None and predictions is not None:
            raise InputError("Here --predictions are the outputs for --val. Give both, or neither.")
        with self.store.working():
            self.training.check_unchanged()
            given = replace(
                self._fix_input(),
                val=None if val is None else self.training.held_out(val, predictions),
                seed=seed,
                options={name: value for name, value in options.items() if value is not None},
            )
            fix = methods.fit(method, given, threshold=threshold, check=True)
            fix = controls.repeatable(fix, given)
            self.store.commit_fix(fix, *self._findings_of(fix))
            self.report()
        return fix

    def revert(self) -> Fix:
        """Go back to the fix that the last one replaced, and to its marks. Twice is no change."""
        with self.store.working():
            fix = earlier_fix(self.concepts)
            leaving = self.store.read(Fix)
            self.store.swap_fixes(*self._findings_of(fix))
            with self.store.editing_marks() as marks:
                restore_marks(marks, leaving, fix)
            self.report()
        return fix

    def restore_marks(self) -> None:
        """Take back the changes of marks that have outdated the stored fix."""
        fix = self.store.read(Fix)
        as_marked_now = replace(fix, marks=self.concepts.marks_in_force())
        with self.store.editing_marks() as marks:
            restore_marks(marks, as_marked_now, fix)
        self.report()

    def predict(
        self, data: Any, *, predictions: Any = None, out: StrPath | None = None, **reading: Any
    ) -> pd.DataFrame:
        """``path, prediction`` and a probability for each class. Before a fix, the model's own.

        An unreadable image or an abstention has an empty prediction. ``out`` is a CSV to write the
        table to. ``reading`` may give ``embeddings``, ``path_column`` and ``images``.
        """
        file = self._output_file(out, "predict", data, predictions)
        classifier = self.classifier(self.current_fix())
        rows = self.rows(data, predictions=predictions, labelled=False, **reading)
        table = prediction_table(classifier, rows)
        if file:
            file.write(table)
        return table

    def scores(self, data: Any, *, out: StrPath | None = None, **reading: Any) -> pd.DataFrame:
        """``path``, and a column for each concept that is listed in `findings` or marked.

        Higher means more of it, and NaN that ``data`` cannot give it. ``out`` and ``reading`` are
        as for `predict`.
        """
        file = self._output_file(out, "scores", data)
        rows = self.rows(data, labelled=False, **reading)
        table = concept_scores(self.concepts, rows)
        if file:
            file.write(table)
        return table

    def evaluate(
        self,
        data: Any,
        *,
        predictions: Any = None,
        name: str | None = None,
        by: str | None = None,
        **reading: Any,
    ) -> Evaluation:
        """Score labelled data before and after the fix, beside the fix's controls.

        A ``group`` column is ground truth. The report and the model card list the result under
        ``name``; by default, that of the table or folder. Each value of the column ``by`` also
        gets its own scores.
        """
        from unspur.evaluate import comparison, wording

        rows = self.rows(data, predictions=predictions, **reading)
        version = self.store.version(Fix)
        fix = self.current_fix()
        original = self.classifier(None)
        result = comparison.compare(rows, original, fix, self.concepts, controls=True, by=by)
        result = comparison.named(result, rows, name)
        figures = result.to_dict()
        for warning in wording.data_warnings(figures):
            log.warning("%s", warning)
        if fix:
            with suppress(OSError):  # a read-only run can still be evaluated
                self.store.record_evaluation(figures, version)
                self.report()
        return result

    def check(
        self,
        data: Any,
        *,
        model: Any,
        model_classes: Any = None,
        architecture: str | None = None,
        transform: Any = None,
        loader: Any = None,
        predictions: Any = None,
        **reading: Any,
    ) -> VersionCheck:
        """Test another version of the model against the marks, and beside the current model.

        It has ``passed`` unless it uses a marked concept, or is clearly worse on a group of
        ``data``. Only the record changes. ``model`` and its options are as for `unspur.find`, and
        ``predictions`` are the current model's, in a run that was made from a table.
        """
        from unspur.commands.check import check_version, for_the_record, open_version

        rows = self.rows(data, predictions=predictions, **reading)
        new = open_version(
            self.training,
            model,
            model_classes=model_classes,
            architecture=architecture,
            transform=transform,
            loader=loader,
        )
        fix = None if self.outdated() == "inputs" else self.last_fix
        result = check_version(new, rows, self.classifier(None), fix, self.concepts)
        try:
            self.store.record_check(for_the_record(result))
            self.report()
        except OSError as error:  # a read-only run can still judge a model
            log.warning("The check could not be kept in the record: %s", error)
        return result

    def explain(self, image: Any, *, predictions: Any = None) -> pd.DataFrame:
        """Why one image gets its prediction: concepts, and what each contributes."""
        rows = self.rows(image, predictions=predictions, labelled=False)
        if len(rows) != 1:
            raise InputError(f"That is {len(rows)} images. Explain one at a time.")
        if not rows.ok[0]:
            raise InputError(f"Cannot read {rows.files[0]}: {rows.failures[rows.files[0]]}")
        return explain_prediction(self.classifier(self.current_fix()), rows, self.concepts)

    def export(self, out: StrPath, *, weights: bool = False) -> Path:
        """Write the repaired model for use without unspur, or a weight for each training image."""
        from unspur.commands import export, export_weights

        out = Path(out).expanduser()
        if weights:
            return export_weights.write(self.training, self.concepts, out)
        return export.write(self._fix_to_export(), self.classifier(None), self.concepts, out)

    def augment(self) -> Augment:
        """A transform for your own training, from a PIL image to a PIL image.

        It puts the marked things in and changes the marked looks, whatever the class. It pickles,
        follows torch's seed, and needs neither the run nor the encoder.
        """
        return own_training.augment(self._fix_input())

    def offsets(self, data: Any = None, **reading: Any) -> pd.DataFrame:
        """Add these to the logits in your own training, for the marks that `augment` cannot edit.

        It has a row for each readable image, by path, and a column for each class. ``data`` is by
        default the run's training data.
        """
        if data is None:
            self.training.check_unchanged()
            rows = self.training.everything()
        else:
            rows = self.rows(data, **{"split": "train"} | reading)
            rows = rows.take(rows.ok)
        return own_training.offsets(self._fix_input(), rows)

    def module(self) -> nn.Module:
        """The repaired model as a ``torch.nn.Module``.

        Your own model comes back as a copy of its module. Any other has ``preprocess`` too.
        """
        return self.classifier(self._fix_to_export()).module()

    def report(self, *, embed_images: bool | None = None, out: StrPath | None = None) -> Path:
        """Write ``findings.csv`` and ``report.html`` again, or else a copy of the report to send.

        ``embed_images`` puts the pictures inside the report. The run's own keeps that choice, and
        otherwise has them beside it. A copy otherwise has none.
        """
        from unspur.commands.export import vacant
        from unspur.report.document import write_report

        if out is None:
            self._write_findings()
        else:
            out = vacant(Path(out).expanduser().absolute())
        return write_report(self.training, self.concepts, embed_images=embed_images, out=out)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}: {self.kind}, {len(self.classes)} classes)"

    def _repr_html_(self) -> str:
        from unspur.report.document import notebook_html

        return notebook_html(self.training, self.concepts)

    def _write_findings(self) -> None:
        from unspur.data.tables import write_csv

        write_csv(self.findings, self.path / "findings.csv")

    def _fix_input(self) -> FixInput:
        return FixInput(self.classifier(None), self.concepts, self.concepts.marks_in_force())

    def _findings_of(self, fix: Fix) -> list[Findings]:
        """A fixed bottleneck lists the concepts that it now uses."""
        listed = self.classifier(fix).own_findings()
        return [] if listed is None else [Findings(listed)]

    def _output_file(self, out: StrPath | None, verb: str, *inputs: Any) -> OutputFile | None:
        return OutputFile(out, verb, self.context.settings, *inputs) if out else None

    def _fix_command(self) -> str:
        return f"unspur fix {shlex.quote(str(self.path))}"

    def _fix_to_export(self) -> Fix:
        fix = self.current_fix()
        if fix is None:
            command = self._fix_command()
            raise InputError(f"There is no repair to export yet. Run `{command}` first.")
        return fix
