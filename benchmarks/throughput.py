"""Images a second, from files to outputs, against PyTorch with a DataLoader on the same device.

    python -m benchmarks.throughput model [--folder IMAGES]    the user's ResNet-50
    python -m benchmarks.throughput encoder [--folder IMAGES]  the default encoder
    python -m benchmarks.throughput cores                      a trivial model, on 1, 2, 4... cores

Without a folder the images are drawn, as JPEGs of ``--size``. No image is in the cache. Models are
loaded and warm before the clock starts. Starting the workers is counted, and for unspur so are
hashing, storing and any conversion. Each round runs every path once, and the table has the medians.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import stock
from benchmarks.tasks import markdown
from unspur.demos.diseases import spots
from unspur.demos.drawing import Ruler, draw_leaf
from unspur.encode import hardware, stream
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.files import cache_dir
from unspur.models.loading import load_model

Row = dict[str, object]
FilesToOutputs = Callable[[list[str]], np.ndarray]

IMAGES_ON_A_GPU = 40_000
IMAGES_ON_A_CPU = {"model": 3000, "encoder": 1000, "cores": 6000}
DISTINCT_PICTURES = 20


@dataclass(frozen=True)
class Files(torch.utils.data.Dataset):
    files: list[str]
    transform: Callable

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(Image.open(self.files[row]).convert("RGB"))


@torch.inference_mode()
def with_data_loader(
    module: torch.nn.Module, transform: Callable, files: list[str], dtype: torch.dtype
) -> np.ndarray:
    """Weights in ``dtype`` and channels last. On a GPU, a worker a core and pinned memory."""
    on_gpu = hardware.has_gpu()
    loader = torch.utils.data.DataLoader(
        Files(files, transform),
        batch_size=128 if on_gpu else 8,
        num_workers=hardware.threads() if on_gpu else hardware.threads() // 2,
        pin_memory=on_gpu,
    )
    module = module.to(hardware.device(), dtype, memory_format=torch.channels_last)
    outputs = []
    for pixels in loader:
        pixels = pixels.to(hardware.device(), non_blocking=True)
        outputs.append(module(pixels.to(dtype, memory_format=torch.channels_last)))
    return torch.cat(outputs).float().cpu().numpy()


def rate(call: FilesToOutputs, files: list[str]) -> tuple[float, np.ndarray]:
    stock.forget_images(cache_dir())
    start = time.perf_counter()
    outputs = call(files)
    return len(files) / (time.perf_counter() - start), outputs


def compare(
    build: Callable[[], torch.nn.Module],
    transform: Callable,
    ours: dict[str, FilesToOutputs],
    files: list[str],
    options: argparse.Namespace,
) -> Iterator[Row]:
    """Rows for PyTorch at each precision, on the first few files, then for ``ours``."""
    few = files[: options.stock_images]
    theirs = {}
    for dtype in dict.fromkeys([torch.float32, hardware.fast_dtype()]):
        name = f"PyTorch, {str(dtype).removeprefix('torch.')}"
        theirs[name] = partial(with_data_loader, build(), transform, dtype=dtype)
    for call in (theirs | ours).values():
        call(files[: stream.batch_size()])

    rates = defaultdict(list)
    outputs = {}
    for _ in range(options.rounds):
        for name, call in (theirs | ours).items():
            speed, outputs[name] = rate(call, few if name in theirs else files)
            rates[name].append(speed)

    best = max(np.median(rates[name]) for name in theirs)
    exact = outputs["PyTorch, float32"]
    spread = np.linalg.norm(exact - exact.mean(0))
    for name, found in rates.items():
        yield {
            "path": name,
            "images a second": np.median(found),
            "range": f"{min(found):.0f} to {max(found):.0f}",
            "over PyTorch's best": np.median(found) / best,
            "error / spread": np.linalg.norm(outputs[name][: len(few)] - exact) / spread,
        }


def model(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    folder = scratch / "model"
    module = timm.create_model(options.model, pretrained=not options.random_weights)
    timm.models.save_for_hf(module, folder, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    classes = [str(number) for number in range(1000)]
    loaded = load_model(folder, classes=classes, model_classes=classes)

    def build() -> torch.nn.Module:
        return timm.create_model(f"local-dir:{folder}", pretrained=True).eval()

    logits = partial(loaded.logits, fast=True)
    ours = {"unspur": logits}
    if not hardware.has_gpu():  # only the first round pays for the conversion
        ours = {"unspur, with its conversion": logits, "unspur, converted before": logits}
    yield from compare(build, transform, ours, files, options)


def encoder(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    name = stock.random_encoder(scratch / "encoder") if options.random_weights else DEFAULT_ENCODER
    chosen = Encoder.choose(name)
    _, transform = chosen.image_module()

    def build() -> torch.nn.Module:
        module, _ = chosen.image_module()
        return module

    ours = {f"unspur, {chosen.spec.numeric}": lambda files: chosen.images(files).vectors}
    yield from compare(build, transform, ours, files, options)


def cores(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The model costs next to nothing, so this is the speed of the pipeline itself."""
    trivial = torch.nn.Sequential(
        torch.nn.MaxPool2d(1, 56), torch.nn.Flatten(), torch.nn.Linear(48, 2)
    )
    settings = {"size": 224, "resize": 256, "mean": 0.5, "std": 0.25}
    loaded = load_model(trivial, classes=["a", "b"], model_classes=["a", "b"], transform=settings)
    allowed = sorted(os.sched_getaffinity(0))
    seconds_before_processes = {
        "threads alone": np.inf,
        "images a second": stream.SECONDS_BEFORE_PROCESSES,
    }
    torch.set_num_threads(1)
    rows = []
    for count in sorted({min(2**power, len(allowed)) for power in range(9)}):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), allowed[:count])
        os.environ["OMP_NUM_THREADS"] = str(count)
        row = {"cores": count}
        for name, seconds in seconds_before_processes.items():
            stream.SECONDS_BEFORE_PROCESSES = seconds
            row[name], _ = rate(partial(loaded.logits, fast=True), files)
        rows.append(row)
    for row in rows:
        yield row | {"over one core": row["images a second"] / rows[0]["images a second"]}


def drawn(count: int, size: tuple[int, int], folder: Path) -> list[str]:
    """A few pictures, saved again and again with another comment, so no two files are alike."""
    files = [folder / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        if number < DISTINCT_PICTURES:
            disease = spots if number % 2 == 0 else None
            ruler = Ruler() if number % 3 == 0 else None
            leaf = draw_leaf(disease=disease, ruler=ruler, seed=number)
            grain = Image.effect_noise(size, 64).convert("RGB")
            Image.blend(leaf.resize(size), grain, 0.15).save(file, quality=90, comment="00000000")
        else:
            original = files[number % DISTINCT_PICTURES].read_bytes()
            file.write_bytes(original.replace(b"00000000", b"%08d" % number, 1))
    os.sync()  # or the first path to store anything would wait for these writes
    time.sleep(3)  # the hash of a file that was written a moment ago is not trusted
    return [str(file) for file in files]


def main() -> None:
    parts = {part.__name__: part for part in (model, encoder, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--folder", type=Path, help="of images to use")
    parser.add_argument("--size", type=int, nargs=2, default=(500, 375), help="of drawn images")
    parser.add_argument("--images", type=int)
    parser.add_argument("--stock-images", type=int, help="for PyTorch")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--model", default="resnet50.a1_in1k")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    options = parser.parse_args()
    if hardware.has_gpu():
        count = options.images or IMAGES_ON_A_GPU
        options.stock_images = options.stock_images or count
    else:
        count = options.images or max(IMAGES_ON_A_CPU[part] for part in options.parts)
        options.stock_images = options.stock_images or count // 8
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["UNSPUR_CACHE"] = str(scratch / "cache")
        if options.folder:
            files = [str(file) for file in sorted(options.folder.iterdir())[:count]]
        else:
            files = drawn(count, tuple(options.size), scratch)
        print(f"{stock.machine()}; {len(files)} images")
        for part in options.parts:
            rows = list(parts[part](files, options, scratch))
            print(f"\n{part}\n\n{markdown(rows, digits=2)}")


if __name__ == "__main__":
    main()
