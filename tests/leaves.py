"""The default encoder's embeddings of healthy and spotted leaves, each without and with a ruler.

They are stored, so that tests need no encoder. ``python tests/leaves.py`` remakes them.
"""

from pathlib import Path

import numpy as np

from unspur.concepts.directions import unit

FILE = Path(__file__).with_suffix(".npz")
CLASSES = ["healthy leaf", "infected leaf"]
LEAVES = 160


def load():
    """Embeddings (leaf, ruler, d), labels (leaf,), and the class names' vectors (2, d)."""
    with np.load(FILE) as stored:
        return unit(stored["z"].astype(np.float32)), np.arange(LEAVES) % 2, stored["names"]


if __name__ == "__main__":
    from unspur.demos.diseases import spots
    from unspur.demos.drawing import Ruler, draw_leaf
    from unspur.encode.encoder import Encoder

    encoder = Encoder.choose()
    pictures = [
        draw_leaf(disease=spots if leaf % 2 else None, ruler=ruler, seed=leaf)
        for leaf in range(LEAVES)
        for ruler in (None, Ruler())
    ]
    z = encoder.pictures(pictures).reshape(LEAVES, 2, -1)
    z = np.round(z * 500).astype(np.int16)  # fine enough, and it compresses well
    np.savez_compressed(FILE, z=z, names=encoder.texts(CLASSES))
