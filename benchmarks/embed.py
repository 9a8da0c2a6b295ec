"""Cold ``unspur embed`` against the same encoder in its stock runtimes, side by side.

    python -m benchmarks.embed FOLDER [--task NAME] [--paths NAME...]

Each round runs every path once, and the table has the medians. ``unspur embed`` is timed as a whole
command, with Python's start-up and the model's loading. A stock path is timed once it is loaded and
warm, from files to vectors. The model is downloaded beforehand.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import stock
from benchmarks.tasks import load_tasks, markdown
from unspur.encode.encoder import Encoder

OURS = "unspur embed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--task", default="waterbirds-95")
    parser.add_argument("--paths", nargs="+", default=stock.usable(), choices=stock.PATHS)
    parser.add_argument("--images", type=int, default=1000, help="for unspur, in each round")
    parser.add_argument("--stock-images", type=int, default=48, help="for each stock path")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    [task] = load_tasks(options.folder, [options.task])
    files = np.random.default_rng(0).permutation(task.files("train"))[: options.images].tolist()
    few = files[: options.stock_images]
    paths = {name: stock.load(name) for name in options.paths}

    rates = defaultdict(list)
    vectors = {}
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "images.csv")
        cache = Path(folder, "cache")
        pd.DataFrame({"path": files}).to_csv(table, index=False)
        first = stock.seconds("embed", table, cache=cache)
        for _ in range(options.rounds):
            stock.forget_images(cache)
            rates[OURS].append(len(files) / stock.seconds("embed", table, cache=cache))
            for name, encode in paths.items():
                start = time.perf_counter()
                vectors[name] = encode(few)
                rates[name].append(len(few) / (time.perf_counter() - start))
    rates[f"{OURS}, first run"] = [len(files) / first]

    encoder = Encoder.choose()
    vectors[OURS] = encoder.images(few).vectors.astype(np.float32)
    exact = vectors.get("transformers fp32")
    best = max(np.median(rates[name]) for name in paths)
    rows = []
    for name, found in rates.items():
        cosine = None
        if exact is not None and name in vectors:
            cosine = f"{np.vecdot(vectors[name], exact).mean():.4f}"
        rows.append(
            {
                "path": name,
                "images a second": np.median(found),
                "range": f"{min(found):.1f} to {max(found):.1f}",
                "over the fastest stock path": f"{np.median(found) / best:.2f}",
                "cosine to fp32": cosine,
            }
        )
    extra = first - len(files) / np.median(rates[OURS])
    print(f"{stock.machine()}; {encoder.spec.numeric}\n\n{markdown(rows)}\n")
    print(f"The first run took {first:.1f} s for {len(files)} images: {extra:.1f} s more.")


if __name__ == "__main__":
    main()
