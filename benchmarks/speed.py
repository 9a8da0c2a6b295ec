"""How long a user waits: whole commands, from the start of Python to its exit.

    python -m benchmarks.speed loop FOLDER [--task NAME]   find and fix against a stock pipeline
    python -m benchmarks.speed breadth [--inputs NAME...]  every command, and its API call
    python -m benchmarks.speed cache                       a million vectors in the cache

"Cold" means that no image is in the cache. Models are downloaded and converted beforehand.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

import unspur
from benchmarks import stock
from benchmarks.tasks import load_tasks, markdown
from unspur.cache import ArrayCache
from unspur.concepts import vocabulary
from unspur.demos.diseases import spots
from unspur.demos.drawing import Ruler, draw_leaf
from unspur.encode.encoder import Encoder

CLASSES = ["healthy", "infected"]
INPUTS = {"phone": (24, (4032, 3024)), "many": (1000, None)}  # count, and size if not as drawn

# A command, and the same in Python. Later ones use what earlier ones leave.
STEPS: dict[str, Callable[[], object]] = {
    "embed data.csv": lambda: unspur.embed("data.csv"),
    "find data.csv --out run": lambda: unspur.find("data.csv", "run"),
    "mark run ruler": lambda: unspur.Run("run").mark("ruler"),
    "mark run tick-marks": lambda: unspur.Run("run").mark("tick-marks"),
    "fix run": lambda: unspur.Run("run").fix(),
    "predict run data.csv --out all.csv": lambda: unspur.Run("run").predict("data.csv"),
    "predict run new.jpg --out one.csv": lambda: unspur.Run("run").predict("new.jpg"),
    "evaluate run data.csv": lambda: unspur.Run("run").evaluate("data.csv"),
    "explain run new.jpg": lambda: unspur.Run("run").explain("new.jpg"),
    "report run": lambda: unspur.Run("run").report(),
    "review run --no-browser": lambda: _start_page("run"),
    "export run --out w.csv --weights": lambda: unspur.Run("run").export("w.csv", weights=True),
    "export run --out model.onnx": lambda: unspur.Run("run").export("model.onnx"),
    "find data.csv --out own --model resnet": lambda: unspur.find(
        "data.csv", "own", model="resnet", trust_outputs=True
    ),
    "mark own ruler": lambda: unspur.Run("own").mark("ruler"),
    "fix own": lambda: unspur.Run("own").fix(),
    "predict own new.jpg --out one.csv": lambda: unspur.Run("own").predict("new.jpg"),
    "train data.csv --out words --kind concepts": lambda: unspur.train(
        "data.csv", "words", kind="concepts"
    ),
    "train data.csv --out parts --kind prototypes": lambda: unspur.train(
        "data.csv", "parts", kind="prototypes"
    ),
    "mark words ruler": lambda: unspur.Run("words").mark("ruler"),
    "fix words": lambda: unspur.Run("words").fix(),
    "mark parts ruler": lambda: unspur.Run("parts").mark("ruler"),
    "fix parts": lambda: unspur.Run("parts").fix(),
}


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def loop(options: argparse.Namespace) -> Iterator[dict[str, object]]:
    [task] = load_tasks(options.folder, [options.task])
    encode = stock.load(options.stock)
    words = vocabulary.vectors(Encoder.choose(), vocabulary.phrases())
    from sklearn.linear_model import LogisticRegression

    def by_stock() -> float:
        """Encoding takes the same time for each image, so it is timed on a sample."""
        files = task.files("train")
        few = files[:: max(1, len(files) // options.stock_images)]
        encoding = timed(lambda: encode(few)) * len(files) / len(few)
        z = task.shipped("train")
        y = task.y("train")
        return encoding + timed(lambda: np.argsort(LogisticRegression().fit(z, y).coef_ @ words.T))

    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNSPUR_CACHE"] = folder
        run = Path(folder, "run")
        Encoder.choose().picture_patch_features([])

        def find() -> float:
            return stock.seconds("find", task.train, "--predictions", task.logits, "--out", run)

        def mark() -> float:
            return median(stock.seconds("mark", run, concept) for concept, _ in task.marks * 3)

        cold = find()
        marking = mark()
        read = f"{len(unspur.Run(run).training.rows)} of {len(task.files('train'))} images"
        both = cold + stock.seconds("fix", run)
        warm_finds = []
        warm_fixes = []
        for _ in range(options.warm_rounds):
            shutil.rmtree(run)
            warm_finds.append(find())
            mark()
            warm_fixes.append(stock.seconds("fix", run))
    theirs = by_stock()
    yield {"work": f"{options.stock} on every image, and scikit-learn", "seconds": theirs}
    yield {"work": f"find, cold ({read})", "seconds": cold, "times faster": theirs / cold}
    yield {"work": "find and fix, cold", "seconds": both, "times faster": theirs / both}
    if not warm_finds:
        return
    yield {"work": "find, warm", "seconds": median(warm_finds)}
    yield {"work": "fix, warm", "seconds": median(warm_fixes)}
    yield {"work": "mark", "seconds": marking}
    yield {"work": "--help", "seconds": median(stock.seconds("--help") for _ in range(5))}


def breadth(options: argparse.Namespace) -> Iterator[dict[str, object]]:
    steps = [line for line in STEPS if not any(line.startswith(word) for word in options.skip)]
    columns = {}
    for name in options.inputs:
        inputs = _inputs(name)
        for way in options.ways:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                shutil.copytree(inputs, ".", dirs_exist_ok=True)
                os.environ["UNSPUR_CACHE"] = str(Path(folder, "cache"))
                Encoder.choose().patches([])
                times = columns[f"{name}, {way}"] = {}
                for line in steps:
                    times[line] = timed(STEPS[line]) if way == "API" else _command(line)
                    print(f"{name}, {way}: {line}: {times[line]:.2f}", file=sys.stderr)
    for line in steps:
        yield {"command": line} | {name: times[line] for name, times in columns.items()}


def cache(_: argparse.Namespace) -> Iterator[dict[str, object]]:
    rng = np.random.default_rng(0)
    keys = [rng.bytes(16).hex() for _ in range(1_000_000)]
    vector = np.ones(768, np.float16)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["UNSPUR_CACHE"] = folder
        store = ArrayCache("images")
        for start in range(16, len(keys), 100_000):
            part = keys[start : start + 100_000]
            store.put(part, [vector] * len(part))
        work = {
            "store 16 more": lambda: store.put(keys[:16], [vector] * 16),
            "look up 1,000": lambda: store.get(keys[::1000]),
            "look up all": lambda: sum(1 for _ in store.items(keys)),
        }
        for name, call in work.items():
            yield {"work": name, "seconds": timed(call), "GB": store.file.stat().st_size / 1e9}


def _command(line: str) -> float:
    if not line.startswith("review"):
        return stock.seconds(*line.split())
    command = [sys.executable, "-m", "unspur", *line.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        waited = timed(server.stdout.readline)  # until it prints its address
        if server.poll() is not None:
            raise SystemExit("review failed")
        server.terminate()
    return waited


def _start_page(run: str) -> None:
    from unspur.page.server import start

    start(run, browser=False).stop()


def _inputs(name: str) -> Path:
    """Drawn leaves and a ResNet-18 for them, kept in the temporary folder between runs."""
    import timm

    from unspur.files import atomic

    kept = Path(tempfile.gettempdir(), f"unspur-speed-{name}")
    count, size = INPUTS[name]
    if kept.exists():
        return kept
    with atomic(kept) as folder:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
        timm.models.save_for_hf(
            model, folder / "resnet", model_config={"label_names": CLASSES}, safe_serialization=True
        )
        paths = [f"{number}.jpg" for number in range(count)]
        for number, path in enumerate([*paths, "new.jpg"]):
            infected = number % 2 == 1
            is_exception = number % 12 < 2
            disease = spots if infected else None
            ruler = Ruler() if infected != is_exception else None
            picture = draw_leaf(disease=disease, ruler=ruler, seed=10**6 + number)
            exif = Image.Exif()
            if size:  # as a phone saves it: 12 megapixels, grainy, and on its side
                grain = Image.effect_noise(size, 64).convert("RGB")
                picture = Image.blend(picture.resize(size), grain, 0.08)
                exif[ExifTags.Base.Orientation] = 6
            picture.save(folder / path, quality=92, exif=exif)
        labels = np.resize(CLASSES, count)
        pd.DataFrame({"path": paths, "label": labels}).to_csv(folder / "data.csv", index=False)
    return kept


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    asked = {part: parts.add_parser(part.__name__) for part in (loop, breadth, cache)}
    for part, arguments in asked.items():
        arguments.set_defaults(part=part)
    asked[loop].add_argument("folder")
    asked[loop].add_argument("--task", default="waterbirds-95")
    asked[loop].add_argument("--stock", default="OpenVINO", choices=stock.PATHS)
    asked[loop].add_argument("--stock-images", type=int, default=240)
    asked[loop].add_argument("--warm-rounds", type=int, default=3)
    asked[breadth].add_argument("--inputs", nargs="+", default=[*INPUTS], choices=[*INPUTS])
    asked[breadth].add_argument("--ways", nargs="+", default=["command", "API"])
    asked[breadth].add_argument("--skip", nargs="+", default=[], help="how their lines begin")
    options = parser.parse_args()
    print(f"{stock.machine()}\n\n{markdown(list(options.part(options)), digits=2)}")


if __name__ == "__main__":
    main()
