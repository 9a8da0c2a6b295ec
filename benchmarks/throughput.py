"""Images a second, from files to outputs, against PyTorch with a DataLoader on the same device.

    python -m benchmarks.throughput model [--folder IMAGES]    the user's ResNet-50
    python -m benchmarks.throughput encoder [--folder IMAGES]  the default encoder
    python -m benchmarks.throughput cores                      a trivial model, on 1, 2, 4... cores

Without a folder the images are drawn, as 500 x 375 JPEGs. No image is in the cache. Models are
loaded before the clock starts; for unspur, hashing, storing and any conversion are counted.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import stock
from benchmarks.tasks import markdown
from unspur.demos.drawing import draw_leaf
from unspur.encode import hardware, stream
from unspur.encode.encoder import Encoder
from unspur.models.loading import load_model

Row = dict[str, object]


class Files(torch.utils.data.Dataset):
    def __init__(self, files: list[str], transform: Callable) -> None:
        self.files, self.transform = files, transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> torch.Tensor:
        return self.transform(Image.open(self.files[row]).convert("RGB"))


@torch.inference_mode()
def by_hand(module, transform: Callable, files: list[str], dtype: torch.dtype) -> np.ndarray:
    """PyTorch at its best: weights in ``dtype``, channels last, and on a GPU a worker a core."""
    gpu, device = hardware.has_gpu(), hardware.device()
    workers = hardware.threads() if gpu else hardware.threads() // 2
    loader = torch.utils.data.DataLoader(
        Files(files, transform), 128 if gpu else 8, num_workers=workers, pin_memory=gpu
    )
    module = module.to(device, dtype, memory_format=torch.channels_last)
    moved = (
        x.to(device, dtype, non_blocking=True, memory_format=torch.channels_last) for x in loader
    )
    return torch.cat([module(x).float() for x in moved]).cpu().numpy()


def rate(call: Callable[[list[str]], np.ndarray], files: list[str]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    outputs = call(files)
    return len(files) / (time.perf_counter() - start), outputs


def compare(
    build, transform, ours: dict[str, Callable], files: list[str], few: int
) -> Iterator[Row]:
    """Rows for PyTorch at each precision, on the first ``few`` files, then for ``ours``."""
    found = {}
    for dtype in dict.fromkeys([torch.float32, hardware.fast_dtype()]):
        call = partial(by_hand, build(), transform, dtype=dtype)
        call(files[:8])
        found[f"PyTorch, {str(dtype).removeprefix('torch.')}"] = rate(call, files[:few])
    best, exact = max(speed for speed, _ in found.values()), found["PyTorch, float32"][1]
    found |= {name: rate(call, files) for name, call in ours.items()}
    for name, (speed, outputs) in found.items():
        error = np.linalg.norm(outputs[:few] - exact) / np.linalg.norm(exact - exact.mean(0))
        yield {
            "path": name,
            "images a second": speed,
            "over PyTorch's best": speed / best,
            "error / spread": error,
        }


def model(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    build = partial(timm.create_model, options.model, pretrained=True)
    module, classes = build(), [str(number) for number in range(1000)]
    timm.models.save_for_hf(module, scratch / "model", safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    first, later = (
        load_model(scratch / "model", classes=classes, model_classes=classes) for _ in range(2)
    )

    def again(files: list[str]) -> np.ndarray:
        stock.forget_images(scratch / "cache")
        return later.logits(files, fast=True)

    ours = {
        "unspur, with its conversion": partial(first.logits, fast=True),
        "unspur, converted before": again,
    }
    yield from compare(lambda: build().eval(), transform, ours, files, options.stock_images)


def encoder(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    chosen = Encoder.choose()
    chosen.pictures([])
    ours = {f"unspur, {chosen.spec.numeric}": lambda files: chosen.images(files).vectors}
    transform = chosen.image_module()[1]
    yield from compare(
        lambda: chosen.image_module()[0], transform, ours, files, options.stock_images
    )


def cores(files: list[str], options: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The model costs next to nothing, so this is the speed of the pipeline itself."""
    trivial = torch.nn.Sequential(
        torch.nn.MaxPool2d(1, 56), torch.nn.Flatten(), torch.nn.Linear(48, 2)
    )
    settings = {"size": 224, "resize": 256, "mean": 0.5, "std": 0.25}
    loaded = load_model(trivial, classes=["a", "b"], model_classes=["a", "b"], transform=settings)
    allowed, usual, one = sorted(os.sched_getaffinity(0)), stream.SECONDS_BEFORE_PROCESSES, None
    torch.set_num_threads(1)
    for count in sorted({min(2**power, len(allowed)) for power in range(9)}):
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), allowed[:count])
        os.environ["OMP_NUM_THREADS"] = str(count)
        row: Row = {"cores": count}
        for name, seconds in {"threads alone": np.inf, "images a second": usual}.items():
            stream.SECONDS_BEFORE_PROCESSES = seconds
            stock.forget_images(scratch / "cache")
            row[name], _ = rate(partial(loaded.logits, fast=True), files)
        one = one or row["images a second"]
        yield row | {"over one core": row["images a second"] / one}


def drawn(count: int, folder: Path) -> list[str]:
    """Up to 100 pictures, saved again and again with another comment, so no two files are alike."""
    size, files = (500, 375), [folder / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        if number < 100:
            leaf = draw_leaf(infected=number % 2 == 0, ruler=number % 3 == 0, seed=number)
            grain = Image.effect_noise(size, 64).convert("RGB")
            Image.blend(leaf.resize(size), grain, 0.15).save(file, quality=90, comment="00000000")
        else:
            file.write_bytes(
                files[number % 100].read_bytes().replace(b"00000000", b"%08d" % number, 1)
            )
    time.sleep(3)  # the hash of a file that was written a moment ago is not trusted
    return [str(file) for file in files]


def main() -> None:
    parts = {part.__name__: part for part in (model, encoder, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--folder", type=Path, help="of images to use")
    parser.add_argument("--images", type=int)
    parser.add_argument("--stock-images", type=int, help="for PyTorch")
    parser.add_argument("--model", default="resnet50.a1_in1k")
    options = parser.parse_args()
    usual = (
        20_000
        if hardware.has_gpu()
        else {"model": 3000, "encoder": 1000, "cores": 6000}[options.part]
    )
    count = options.images or usual
    options.stock_images = options.stock_images or (count if hardware.has_gpu() else count // 8)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["UNSPUR_CACHE"] = str(scratch / "cache")
        if options.folder:
            files = [str(file) for file in sorted(options.folder.iterdir())[:count]]
        else:
            files = drawn(count, scratch)
        rows = list(parts[options.part](files, options, scratch))
    print(f"{stock.machine()}; {len(files)} images\n\n{markdown(rows, digits=2)}")


if __name__ == "__main__":
    main()
