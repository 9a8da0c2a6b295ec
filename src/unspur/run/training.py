"""The training rows of a run: reading them, storing them, and noticing when they change."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.moments import even_sample
from unspur.data.class_names import read_class_names
from unspur.data.dataset import Data, read_data, training_classes
from unspur.data.names import check_phrase
from unspur.data.paths import resolve
from unspur.data.tables import write_csv
from unspur.encode.cache import content_keys
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.errors import InputError, some
from unspur.files import StrPath
from unspur.progress import log
from unspur.run import sampling
from unspur.run.folder import Folder
from unspur.run.rows import Rows

if TYPE_CHECKING:
    from unspur.run.core import Run

_QUICK_CHECK_ROWS = 50_000
_MOST_ROWS, _MOST_CELLS = 100_000, 30_000_000  # in a fit; cells are rows times classes


@contextmanager
def start(
    data: Any,
    out: StrPath,
    *,
    kind: str,
    predictions: Any = None,
    model: Any = None,
    embeddings: Any = None,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    class_names: Any = None,
    background: str = "other",
    path_column: str | None = None,
    label_column: str | None = None,
    unit: str | None = None,
    tiles: bool = False,
    ray: str | None = None,
    **settings: Any,
) -> Iterator[tuple[Run, Rows]]:
    """Begin a run, and yield it with all its rows, none of them encoded yet.

    The block calls `store`. The run appears, or replaces the old one, when the block ends.
    ``model`` is a loaded model; other keywords are kept in the run's settings.
    """
    from unspur.run.core import Run

    reading = {"path_column": path_column, "label_column": label_column}
    data = read_data(data, embeddings=embeddings, **reading)  # type: ignore[arg-type]
    classes = training_classes(data)
    if unit is not None:
        check_column(data, unit)
    given = data.embeddings is not None
    if given and tiles:
        raise InputError("Tiles are cut from images. Leave out --tiles, or the embeddings.")
    folder = Folder(out)
    chosen = Encoder.choose(encoder, exact=exact or given)
    settings |= {
        "kind": kind,
        "classes": classes,
        "class_words": list(read_class_names(class_names, classes).values()),
        "encoder": asdict(chosen.spec),
        "background": check_phrase(background),
        "model": model and model.record,
        "unit": unit,
        "tiles": tiles,
        "data": {
            "source": data.source and str(data.source),
            "root": str(data.root),
            "root_from_run": os.path.relpath(data.root, folder.path),
            "embeddings_given": given,
            **reading,
        },
    }
    with folder.starting(settings):
        run = Run(folder, model=model, ray=ray)
        run.encoder = chosen
        rows = Rows(run, data, predictions=predictions)
        if kind == "table":
            # Read now: a fault in the table should not wait for the encoder.
            rows.logits = _compact(np.asarray(rows.logits))
        words = settings["class_words"]
        vectors = vocabulary.vectors(chosen, [background, *(words if all(words) else [])])
        centre = vocabulary.vectors(chosen, vocabulary.phrases()).mean(axis=0)
        folder.commit(words={"background": vectors[0], "classes": vectors[1:], "centre": centre})
        yield run, rows


def check_column(data: Data, name: str) -> None:
    if name not in data.columns:
        found = f"It has {some(data.columns, 20)}" if len(data.columns.columns) else "It has none"
        raise InputError(f"The data has no column {name!r} besides path and label. {found}.")


class Seen(NamedTuple):
    """Rows that were read, less the unreadable ones."""

    rows: Rows
    numbers: np.ndarray
    asked: int
    failures: dict[int, str]


def readable(run: Run, rows: Rows, read: np.ndarray | None = None) -> Seen:
    """Encode the rows numbered ``read`` (default: all), and run the user's model on them."""
    _ = rows.keys
    read = np.arange(len(rows)) if read is None else read
    seen = rows if len(read) == len(rows) else rows.take(read)
    ok = seen.ok
    _ = seen.embeddings, seen.measurements, seen.tiles
    if run.kind == "model":
        seen.logits = run.model.logits(seen.files, fast=True).astype(np.float32)
        ok = ok & ~np.isnan(seen.logits).any(axis=1)
    failures = {
        read[row]: seen.failures.get(seen.files[row], "the model cannot read it")
        for row in np.flatnonzero(~ok)
    }
    used = seen if ok.all() else seen.take(ok)
    counts = np.bincount(used.y, minlength=len(run.classes))
    if few := [name for name, count in zip(run.classes, counts, strict=True) if count < 2]:
        _report_failures(run, rows, failures)
        raise InputError(f"Fewer than two images of {some(few)} could be read. Add or mend some.")
    return Seen(used, read[ok], len(read), failures)


def store(run: Run, rows: Rows, seen: Seen | None = None) -> None:
    """Keep ``rows`` in the run. Those ``seen`` (default: all, read now) become ``run.training``."""
    seen = seen or readable(run, rows)
    _report_failures(run, rows, seen.failures)
    keys, used = rows.keys, seen.rows
    logits = rows.logits if run.kind == "table" else used.logits
    table = pd.DataFrame({"path": rows.data.paths, "file": rows.files}, dtype=object)
    run.folder.commit(
        rows={
            "table": table.map(os.fsencode),
            "columns": rows.data.columns,
            "y": rows.y,
            "keys": keys.view(np.uint8).reshape(len(keys), -1),
            "used": seen.numbers,
            "embeddings": used.embeddings,
            "measurements": used.measurements,
            "tiles": used.tiles,
            "logits": logits,
        },
        summary={
            "total": len(rows),
            "read": seen.asked,
            "counts": np.bincount(rows.y).tolist(),
            "stamp": _stamp(run, rows),
        },
    )


def load(run: Run) -> Rows:
    """The training rows that have been read and were readable."""
    part = run.part("rows")
    rows, used = _listed(run), part["used"]
    rows = rows if len(used) == len(rows) else rows.take(used)
    known = {name: part[name] for name in ("embeddings", "measurements", "tiles")}
    known["logits"] = rows.logits if run.kind == "table" else part["logits"]
    return Rows(run, rows.data, y=rows.y, keys=rows.keys, ok=np.ones(len(used), bool), **known)


def sample(run: Run, most: int = _MOST_ROWS) -> Rows:
    """As many of ``run.training`` as a fit needs, even over classes, in order of content."""
    rows = run.training
    return rows.take(even_sample(rows.y, rows.keys, _enough(run, most)))


def complete(run: Run, *, for_sample: bool = False) -> None:
    """Read the training rows that ``find`` did not need: all, or those that `sample` wants."""
    with run.folder.working():
        summary = run.part("summary")
        if summary["read"] == summary["total"]:
            return
        rows = _listed(run)
        read = np.arange(len(rows))
        turns, most = sampling.places(rows), _enough(run, _MOST_ROWS)
        if for_sample and (turns >= 0).sum() > most:
            read = np.flatnonzero(turns < np.sort(turns[turns >= 0])[most])
            if len(read) <= summary["read"]:  # both are the first rows of each class
                return
        files, keys = np.array(rows.files, object)[read], rows.keys[read]
        gone = (keys != b"") & (np.array(content_keys(files.tolist()), "S32") != keys)
        if gone.any():
            raise InputError(
                f"{gone.sum()} training images have moved or changed "
                f"({some(files[gone], 2)}). {again(run)}"
            )
        store(run, rows, readable(run, rows, read))


def changed(run: Run, *, quick: bool = False) -> bool:
    """Whether the training data on disk differs from what the run was made from.

    Data that is no longer there counts as unchanged. ``quick`` looks at a sample of a large set.
    """
    about = run.settings["data"]
    if about["embeddings_given"]:
        return False
    stored = _listed(run)
    source = about["source"] and Path(about["source"])
    if source and source.is_relative_to(about["root"]):
        source = stored.data.root / source.relative_to(about["root"])
    if quick and len(stored) > _QUICK_CHECK_ROWS:
        stored, source = stored.take(np.argsort(stored.keys)[:_QUICK_CHECK_ROWS]), None
    if not source or not source.exists():
        keys = np.array(content_keys(stored.files), "S32")
        return bool(((keys != stored.keys) & (keys != b"")).any())
    try:
        columns = {name: about[name] for name in ("path_column", "label_column")}
        now = Rows(run, read_data(source, **columns))
        return _content(now) != _content(stored)
    except InputError:
        return any(map(os.path.isfile, stored.files))


def again(run: Run) -> str:
    verb = "train" if run.is_bottleneck else "find"
    return f"Run `unspur {verb}` again with --out {run.path}; the marks are kept."


def _enough(run: Run, most: int) -> int:
    return max(min(most, _MOST_CELLS // len(run.classes)), 4 * len(run.classes))


def _compact(logits: np.ndarray) -> np.ndarray:
    """Training outputs as they are stored. Huge tables get half precision, which a fit can bear."""
    if logits.size <= 2 * _MOST_CELLS or logits.dtype == np.float16:
        return logits if logits.dtype == np.float16 else logits.astype(np.float32, copy=False)
    logits -= logits.max(axis=1, keepdims=True)
    return logits.clip(min=np.finfo(np.float16).min, out=logits).astype(np.float16)


def _listed(run: Run) -> Rows:
    """Every training row, read or not, found again if it moved together with the run."""
    part, about = run.part("rows"), run.settings["data"]
    paths, files = ([*map(os.fsdecode, part["table"][name])] for name in ("path", "file"))
    root, beside = Path(about["root"]), (run.path / about["root_from_run"]).resolve()
    if any(files) and not any(map(os.path.isfile, files[:100])):
        moved = resolve(paths, beside)
        root, files = (beside, moved) if any(map(os.path.isfile, moved[:100])) else (root, files)
    labels = np.array(run.classes, object)[part["y"]].tolist()
    columns = part["columns"].reindex(pd.RangeIndex(len(paths)))
    known = {"y": part["y"], "keys": part["keys"].view("S32").ravel()}
    if run.kind == "table":
        known["logits"] = part["logits"]
    return Rows(run, Data(paths, files, labels, columns, root), **known)


def _content(rows: Rows) -> bytes:
    """A hash of the images, labels and metadata, in any order."""
    columns = rows.data.columns.sort_index(axis=1).assign(**{"\0": rows.y})
    about = pd.util.hash_pandas_object(columns, index=False).to_numpy()
    order = np.lexsort((about, rows.keys))
    return hashlib.sha256(rows.keys[order].tobytes() + about[order].tobytes()).digest()


def _stamp(run: Run, rows: Rows) -> str:
    """A hash of everything but the marks that a fix depends on."""
    settings = run.settings
    about = [settings[name] for name in ("kind", "classes", "class_words", "unit", "tiles")]
    about += [settings["encoder"] | {"name": ""}, (settings["model"] or {}).get("fingerprint")]
    stamp = hashlib.sha256(_content(rows) + json.dumps([*about, settings["background"]]).encode())
    if run.kind == "table" and rows.logits is not None:
        stamp.update(rows.logits[np.argsort(rows.keys)[:10_000]].astype(np.float32).tobytes())
    return stamp.hexdigest()[:32]


def _report_failures(run: Run, rows: Rows, failures: dict[int, str]) -> None:
    listing = run.path / "skipped.csv"
    if not failures:
        listing.unlink(missing_ok=True)
        return
    paths, reasons = [rows.data.paths[row] for row in failures], list(failures.values())
    write_csv(pd.DataFrame({"path": paths, "reason": reasons}), listing)
    log.warning(
        "Skipped %d unreadable images, listed in %s: %s (%s)",
        *(len(paths), listing, some(paths, 3), reasons[0]),
    )
