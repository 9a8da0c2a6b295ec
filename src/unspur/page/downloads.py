"""The files that the page hands over. Each is made on request, in a private folder."""

import re
import shutil
import tempfile
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from unspur.api import Run
from unspur.commands import export
from unspur.errors import InputError
from unspur.report.outcome import HeldOut
from unspur.report.render import counted
from unspur.report.views import Download
from unspur.run.records import Fix

_FORMATS = {
    "transformers": "A transformers folder, as your model was, in a zip file.",
    "timm": "A timm folder, as your model was, in a zip file.",
    "module": "Weights for your own module, as safetensors.",
    "state dict": "Weights for your architecture, in the form of your own file.",
    "onnx": "ONNX, with the same inputs and outputs as your model.",
    None: "ONNX. Its model card says what it takes.",
}


class _Made(NamedTuple):
    version: Hashable
    file: Path


class Downloads:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._root = tempfile.TemporaryDirectory(prefix="unspur-downloads-")
        self._stem = re.sub(r"[^\w-]+", "-", run.path.name).strip("-")
        self._card_name = f"{self._stem}-model-card.md"
        self._made: dict[str, _Made] = {}
        self._lock = threading.Lock()

    def offered(self, held_out: HeldOut | None) -> list[Download]:
        """Once the marks have changed, the last fix's model and card are left, and the reports."""
        run = self._run
        outdated = run.outdated()
        offered = []
        if run.last_fix and outdated != "inputs":
            model = _FORMATS[run.classifier(run.last_fix).native_format]
            offered += [
                Download(
                    "model", "Earlier repaired model" if outdated else "Repaired model", model
                ),
                Download("card", "Model card", "How to load it, the marks, and the results."),
            ]
        if run.last_fix and not outdated:
            if held_out:
                images = counted(len(held_out.rows), "held-out image")
            else:
                images = self._training_images()
            offered += [
                Download("predictions", "Predictions", f"For {images}, by file name."),
                Download("weights", "Image weights", "To train your own model with."),
            ]
        offered.append(Download("report", "Report", "One file that holds no image."))
        if any(run.training.rows.files):
            about = "One file. Share it only with those who may see the images."
            offered.append(Download("report-with-pictures", "Report with pictures", about))
        return offered

    def file(self, name: str, version: Hashable, held_out: HeldOut | None) -> Path:
        """The download ``name``. It is made again once ``version`` differs."""
        if name not in [download.name for download in self.offered(held_out)]:
            raise InputError("That is not on offer now. If the marks have changed, fix again.")
        group = "model" if name == "card" else name
        with self._lock:
            if group not in self._made or self._made[group].version != version:
                folder = Path(self._root.name, group)
                self._made.pop(group, None)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                self._made[group] = _Made(version, self._make(group, folder, held_out))
            made = self._made[group].file
        return made.with_name(self._card_name) if name == "card" else made

    def close(self) -> None:
        self._root.cleanup()

    def _training_images(self) -> str:
        read = len(self._run.training.rows)
        total = int(self._run.training.counts.sum())
        images = counted(total, "training image")
        return images if read == total else f"{read:,} of the {images}"

    def _make(self, name: str, folder: Path, held_out: HeldOut | None) -> Path:
        run = self._run
        stem = self._stem
        if name == "model":
            out = folder / f"{stem}-repaired"
            out.mkdir()
            made = export.write(run.store.read(Fix), run.classifier(None), run.concepts, out)
            shutil.copy(next(out.glob("*.md")), folder / self._card_name)
            if made.is_dir():
                return Path(shutil.make_archive(str(out), "zip", folder, out.name))
            return made.rename(folder / f"{out.name}{made.suffix}")
        if name == "weights":
            return run.export(folder / f"{stem}-weights.csv", weights=True)
        if name == "predictions":
            out = folder / f"{stem}-predictions.csv"
            run.predict(held_out.rows if held_out else run.training.rows, out=out)
            return out
        return run.report(embed_images=name != "report", out=folder / f"{stem}-{name}.html")
