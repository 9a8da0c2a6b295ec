"""Before an export is put in place: loaded as users load it, does it answer as `predict` does?"""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from unspur.encode.encoder import Encoder
from unspur.errors import InputError
from unspur.models.network import first_line
from unspur.run.classifier import Classifier
from unspur.run.rows import Rows
from unspur.stats.softmax_regression import log_softmax

_IMAGES = 8
# On the logarithms of probabilities, which show a wrong model even where both are confident.
# They allow for the run's embeddings, which are stored in half precision.
_ABSOLUTE_TOLERANCE = 0.05
_RELATIVE_TOLERANCE = 0.02
_SMALLEST_LOG = -12.0  # below it, outputs that are probabilities have lost their digits


def check(
    repaired: Classifier, exported: Callable[[Rows], np.ndarray], *, may_differ: bool = False
) -> str:
    """Refuse unless ``exported`` gives the logits of ``repaired``, with its threshold built in.

    Returns what was found, for the card. With ``may_differ``, `predict` itself rounds, so the
    difference is only measured.
    """
    rows = _some_training_rows(repaired)
    if len(rows):
        rows = rows.take(~np.isnan(repaired.logits(rows)).any(axis=1))
    if not len(rows):
        return "It was not compared with `unspur predict`, since no training image could be read."
    try:
        found = log_softmax(exported(rows).astype(np.float64))
    except Exception as error:  # each library has errors of its own
        raise InputError(
            f"The export was not written, since it does not load and run ({first_line(error)}). "
            "Try another format: --out may end in .onnx, or for weights in .pt or .safetensors."
        ) from error

    exact = _expected(repaired, _at_full_precision(repaired, rows))
    agrees = np.allclose(
        found.clip(_SMALLEST_LOG),
        exact.clip(_SMALLEST_LOG),
        rtol=_RELATIVE_TOLERANCE,
        atol=_ABSOLUTE_TOLERANCE,
    )
    if not agrees and not may_differ:
        raise InputError(
            "The export was not written, since its probabilities differ from those of `unspur "
            f"predict` by up to {_largest_gap(found, exact):.2g}. Try another format, such as "
            ".onnx. In Python, run.module() gives the repaired model as an nn.Module."
        )
    gap = _largest_gap(found, _expected(repaired, rows))
    return (
        f"Loaded and fed in this way, on {len(rows)} training images its probabilities were within "
        f"{max(gap, 1e-6):.2g} of those of `unspur predict`."
    )


def _some_training_rows(repaired: Classifier) -> Rows:
    """As `predict` would read them: with nothing that `find` computed, but a table's outputs."""
    sample = repaired.training.sample(_IMAGES)
    present = np.flatnonzero([Path(file).is_file() for file in sample.files])
    sample = sample.take(present[:_IMAGES])
    known = {"logits": sample.logits} if repaired.context.has_table else {}
    return Rows(repaired.context, replace(sample.data, embeddings=None), **known)


def _at_full_precision(repaired: Classifier, rows: Rows) -> Rows:
    """An export holds the encoder in single precision, though the run may use 8 or 16 bits."""
    if not repaired.uses_encoder:
        return rows
    context = copy.copy(rows.context)
    context.encoder = Encoder(replace(context.encoder.spec, numeric="fp32"), context.scale)
    return Rows(context, rows.data, logits=rows.logits)


def _expected(repaired: Classifier, rows: Rows) -> np.ndarray:
    logits = repaired.logits(rows).astype(np.float64)
    shift = repaired.threshold_shift
    return log_softmax(logits if shift is None else logits + shift)


def _largest_gap(found: np.ndarray, expected: np.ndarray) -> float:
    """Between probabilities, from their logarithms. No answer counts as a gap of 1."""
    return float(np.nan_to_num(np.abs(np.exp(found) - np.exp(expected)), nan=1.0).max())
