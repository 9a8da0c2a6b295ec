"""Embeddings made of the default vocabulary's own vectors, for tests that need no images."""

import numpy as np
import pandas as pd

from unspur.concepts import vocabulary
from unspur.concepts.directions import unit

VECTORS = vocabulary.shipped()[1]
WORDS = np.array([VECTORS[phrase] for phrase in vocabulary.phrases()])
CENTRE = WORDS.mean(axis=0)


def embeddings(contents, *, noise=1.0, seed=0):
    """``contents`` maps a phrase to (n,), how much each row shows it."""
    z = sum(np.outer(amount, VECTORS[phrase] - CENTRE) for phrase, amount in contents.items())
    rng = np.random.default_rng(seed)
    clutter = rng.standard_normal((len(z), 60)) @ (WORDS[::40][:60] - CENTRE) / 8
    return unit(z + noise * (clutter + rng.standard_normal(z.shape) / 20)).astype(np.float32)


def rows(classes, shortcuts, *, n=200, signal=1.0, seed=0):
    """Labels, what each row shows, and embeddings. ``shortcuts``: phrase -> share by class."""
    y, rng = np.arange(n * len(classes)) % len(classes), np.random.default_rng(seed)
    shows = {p: rng.random(len(y)) < np.array(shares)[y] for p, shares in shortcuts.items()}
    contents = {name: signal * (y == c) for c, name in enumerate(classes)} | shows
    return y, shows, embeddings(contents, seed=seed)


def table(y, classes, **columns):
    paths = [f"{row}.png" for row in range(len(y))]
    return pd.DataFrame({"path": paths, "label": np.array(classes)[y], **columns})


def black_box(y, k, *, skill=3.0, pull=None, seed=0):
    """Logits that know the label, ``skill`` deviations apart, plus ``pull`` on the first."""
    logits = np.random.default_rng(seed + 100).standard_normal((len(y), k))
    logits += skill / np.sqrt(2) * np.eye(k)[y]
    logits[:, 0] += 0 if pull is None else pull
    return logits
