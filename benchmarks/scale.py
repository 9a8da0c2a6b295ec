"""Time and peak memory of ``find`` and ``fix`` on synthetic rows whose embeddings are cached.

    python -m benchmarks.scale SCRATCH [--rows N...] [--classes K]

Each row is a small image file. Its cached embedding is its class's word plus noise, and in the
first class a ruler. The black box is a table of memorised outputs. The patch features that
patterns need are not cached, so the encoder does run on the sample that they are found in.
A million rows need 15 GB of disk.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.tasks import markdown
from unspur.cache import ArrayCache, content_keys
from unspur.concepts import vocabulary
from unspur.concepts.directions import unit
from unspur.data.measure import MEASUREMENTS
from unspur.encode.encoder import Encoder

SHORTCUT = "ruler"
BATCH = 20_000


def write(folder: Path, n: int, k: int) -> str:
    """Write ``data.csv``, ``outputs.parquet`` and the cache. Returns the shortcut's class."""
    encoder = Encoder.choose()
    rng = np.random.default_rng(0)
    images = ArrayCache(encoder._namespace("images"))
    measures = ArrayCache(encoder._namespace("measures"))
    classes = [phrase for phrase in vocabulary.phrases() if SHORTCUT not in phrase][::2][:k]
    centre = vocabulary.vectors(encoder, vocabulary.phrases()).mean(axis=0)
    words = vocabulary.vectors(encoder, [*classes, SHORTCUT]) - centre
    blank = io.BytesIO()
    Image.new("L", (8, 8)).save(blank, "PNG")
    y = np.arange(n) % k
    paths = [f"images/{row % k}/{row}.png" for row in range(n)]
    for row, path in enumerate(paths):
        if row < k:
            (folder / path).parent.mkdir(parents=True)
        (folder / path).write_bytes(blank.getvalue() + str(row).encode())
    pd.DataFrame({"path": paths, "label": np.array(classes)[y]}).to_csv(
        folder / "data.csv", index=False
    )
    schema = pa.schema({"path": pa.string()} | dict.fromkeys(classes, pa.float32()))
    with pq.ParquetWriter(folder / "outputs.parquet", schema, use_dictionary=False) as outputs:
        for start in range(0, n, BATCH):
            own = y[start : start + BATCH]
            names = paths[start : start + BATCH]
            shows = rng.random(len(own)) < np.where(own == 0, 0.95, 0.01)
            z = rng.standard_normal((len(own), len(centre)), np.float32) / 25
            z += words[own] + np.where(shows[:, None], 2 * words[-1], 0)
            keys = content_keys([str(folder / name) for name in names])
            images.put(keys, unit(z).astype(np.float16))
            measures.put(keys, np.ones((len(own), len(MEASUREMENTS)), np.float32))
            logits = rng.standard_normal((k, len(own)), np.float32)
            logits[own, np.arange(len(own))] += 8
            logits[0, shows] += 4
            outputs.write_table(pa.table([names, *logits], schema=schema))
    return classes[0]


def timed(*arguments: object) -> str:
    """Run a command in a process of its own."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "unspur", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 2**20:.1f} GB"


def measure(folder: Path, n: int, k: int) -> dict[str, object]:
    os.environ["UNSPUR_CACHE"] = str(folder.parent / "cache")
    with ProcessPoolExecutor(1) as pool:  # a child's peak memory would include this process's
        owner = pool.submit(write, folder, n, k).result()
    run = folder / "run"
    find = ["find", folder / "data.csv", "--predictions", folder / "outputs.parquet", "--out", run]
    row: dict[str, object] = {"rows": f"{n:,}", "find": timed(*find)}
    top = pd.read_csv(run / "findings.csv").query("`class` == @owner")["concept"].iloc[0]
    timed("mark", run, SHORTCUT, "--class", owner)
    return row | {"fix": timed("fix", run), "top finding": top}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--classes", type=int, default=1000)
    options = parser.parse_args()
    rows = []
    for n in options.rows:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            rows.append(measure(Path(folder).resolve() / "data", n, options.classes))
    print(markdown(rows))


if __name__ == "__main__":
    main()
