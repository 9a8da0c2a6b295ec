"""Arrays that users hand over: in memory, or as .npy and .npz files. Pickles are never loaded."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unspur.data.join import join_paths
from unspur.data.paths import resolve
from unspur.errors import InputError, some

_ALIASES = {
    **dict.fromkeys(("x", "embedding", "embeddings", "features"), "x"),
    **dict.fromkeys(("y", "label", "labels"), "label"),
    **dict.fromkeys(("path", "paths"), "path"),
}


def is_array_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".npy", ".npz")


def load_arrays(source: Any) -> dict[str, np.ndarray]:
    """A file's arrays, with the matrix as ``x`` and any ``label`` and ``path`` so named."""
    try:
        with Path(source).expanduser().open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            arrays = {"x": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        pickled = "pickle" in str(error)
        reason = "it holds Python objects, and pickles are never loaded" if pickled else error
        raise InputError(
            f"Cannot read {source}: {reason}. Save plain arrays with numpy.savez, any text as "
            "numpy.array(values, dtype=str)."
        ) from None
    named = {_ALIASES.get(name.lower(), name): array for name, array in arrays.items()}
    matrices = [name for name, array in named.items() if array.ndim == 2]
    if "x" not in named and len(matrices) != 1:
        raise InputError(f"{source} holds {some(arrays)}. Name the matrix with a row per image x.")
    if "x" not in named:
        named["x"] = named.pop(matrices[0])
    for name, array in named.items():
        if array.dtype.kind == "S":
            named[name] = np.strings.decode(array, "utf-8")
    return named


def as_numbers(values: Any, what: str) -> np.ndarray:
    """An array, nested lists or a tensor on any device, as a float array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.element_size() < 4:  # numpy has no bfloat16
            values = values.float()
    try:
        array = np.asarray(values)
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"The {what} must be an array of numbers, a row per image.") from None


def read_embeddings(source: Any, paths: Sequence[str], root: Path) -> np.ndarray:
    """(n, d) floats. An .npz that lists paths is joined on them; all else is taken in order."""
    if is_array_file(source):
        arrays = load_arrays(source)
        x = _joined(arrays, source, paths, root) if "path" in arrays else arrays["x"]
    else:
        x = source
    x = as_numbers(x, "embeddings")
    if x.ndim != 2 or len(x) != len(paths) or not x.shape[1]:
        raise InputError(
            f"The embeddings have shape {x.shape} but the data has {len(paths)} rows. Pass one "
            "vector per row, in the same order."
        )
    is_finite = np.isfinite(x.min(axis=1)) & np.isfinite(x.max(axis=1))  # with no (n, d) mask
    bad = np.flatnonzero(~is_finite).tolist()
    if bad:
        raise InputError(
            f"{len(bad)} embeddings hold NaN or infinity: {some(paths[i] for i in bad)}. Compute "
            "them again or leave those rows out."
        )
    return x


def _joined(
    arrays: dict[str, np.ndarray], source: Any, paths: Sequence[str], root: Path
) -> np.ndarray:
    listed = [str(path) for path in arrays["path"].ravel().tolist()]
    if not listed or len(listed) != len(arrays["x"]):
        raise InputError(f"{source} has {len(listed)} paths for {len(arrays['x'])} rows. Fix it.")
    rows, _ = join_paths(resolve(paths, root), root, listed, Path(source).expanduser().parent)
    missing = np.flatnonzero(rows < 0).tolist()
    if missing:
        raise InputError(
            f"{source} lacks {len(missing)} of the images: {some(paths[i] for i in missing)}. Add "
            "them, with paths relative to that file."
        )
    return arrays["x"][rows]
