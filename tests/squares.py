"""A tiny data set with a shortcut, and a black box that takes it."""

import numpy as np
import pandas as pd
from PIL import Image

CLASSES = ["blue", "red"]
WORDS = ["grass", "sky", "ruler", "stripes", "sand", "wall", "snow", "logo", "wood", "fog"]
SIZES = {"train": 48, "val": 16, "test": 24}


def write_squares(folder, sizes=SIZES):
    """Blue and red squares. In training, red ones mostly lie on light ground, at site b.

    Writes ``SPLIT/CLASS/N.png``, ``SPLIT.csv``, and ``outputs.csv`` for all the images.
    """
    rng, outputs = np.random.default_rng(0), []
    for split, size in sizes.items():
        rows = []
        for number in range(size):
            label = number % 2
            light = label ^ (number < size // 6) if split == "train" else number // 2 % 2
            image = Image.fromarray(rng.integers(40, size=(16, 16, 3), dtype="u1") + 170 * light)
            left, top = rng.integers(6, size=2).tolist()
            image.paste(CLASSES[label], (left, top, left + 10, top + 10))
            path = f"{split}/{CLASSES[label]}/{number // 2}.png"
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            image.save(folder / path)
            group, patient = ("dark", "light")[light], f"{split}-{number // 4}"
            rows.append((path, CLASSES[label], group, "ab"[light], patient))
            outputs.append((path, 0.0, round(4 * light - 2 + rng.normal(0, 0.2), 3)))
        table = pd.DataFrame(rows, columns=["path", "label", "group", "site", "patient"])
        table.to_csv(folder / f"{split}.csv", index=False)
    pd.DataFrame(outputs, columns=["path", *CLASSES]).to_csv(folder / "outputs.csv", index=False)
    return folder


def by_the_ground(pictures):
    """The same black box as a function: it looks at the last pixel alone."""
    light = np.array([np.asarray(picture)[-1, -1].mean() > 100 for picture in pictures])
    return np.stack([np.zeros(len(light)), 4.0 * light - 2], axis=1)
