"""The default encoder as its runtimes run it out of the box, and a clock for whole commands."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.encode import hardware
from unspur.encode.hub import model_folder
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION
from unspur.encode.stream import batches

PATHS = ("transformers fp32", "transformers bf16", "ONNX Runtime", "OpenVINO")
BATCH = 16
POOLED = 1  # of the exported tower's outputs, the vectors; the tokens come first

Model = Callable[[np.ndarray], np.ndarray]


def load(path: str) -> Callable[[Sequence[str]], np.ndarray]:
    """One of ``PATHS``, warmed up, as a function from files to (n, d) unit vectors."""
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(_folder())
    if path == "ONNX Runtime":
        model = _onnxruntime()
    elif path == "OpenVINO":
        model = _openvino()
    else:
        model = _transformers(path)
    model(np.zeros((BATCH, 3, 224, 224), np.float32))

    def encode(files: Sequence[str]) -> np.ndarray:
        parts = []
        for batch in batches(files, BATCH):
            pictures = [Image.open(file).convert("RGB") for file in batch]
            parts.append(model(processor(pictures, return_tensors="np")["pixel_values"]))
        vectors = np.concatenate(parts)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


def random_encoder(folder: Path) -> Path:
    """Save a network of the default encoder's shape, with random weights and no tokenizer."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.SiglipModel(transformers.SiglipConfig()).save_pretrained(folder)
    processor = {"size": 224, "resample": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def usable() -> list[str]:
    """``PATHS``, less bfloat16 on a CPU that would have to emulate it."""
    return [path for path in PATHS if hardware.has_bf16() or "bf16" not in path]


def seconds(*arguments: object, cache: Path | None = None) -> float:
    """The wall-clock time of ``unspur ARGUMENTS``, from the start of Python to its exit."""
    environment = os.environ | ({"UNSPUR_CACHE": str(cache)} if cache else {})
    command = [sys.executable, "-m", "unspur", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return time.perf_counter() - start


def forget_images(cache: Path) -> None:
    """Empty a cache of everything but the converted models."""
    for file in cache.glob("*.sqlite"):
        if not file.name.startswith(("converted", "conversion")):
            file.unlink()


def machine() -> str:
    """The CPU, and the features of it that decide the figures."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(": ")[2] for line in lines if "model name" in line), "unknown CPU")
    flags = sorted(hardware.cpu_flags() & {"avx2", "avx512_bf16", "avx512_vnni", "amx_int8"})
    if hardware.has_gpu():
        import torch

        flags.append(f"and {torch.cuda.get_device_name()}")
    return f"{name}, {hardware.threads()} threads, {' '.join(flags)}"


def _folder() -> Path:
    return model_folder(DEFAULT_ENCODER, DEFAULT_REVISION)


def _tower(precision: str):
    import torch
    from transformers import SiglipVisionModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    dtype = torch.bfloat16 if precision.endswith("bf16") else torch.float32
    return SiglipVisionModel.from_pretrained(_folder(), dtype=dtype).eval()


def _transformers(path: str) -> Model:
    import torch

    tower = _tower(path)

    @torch.inference_mode()
    def model(pixels: np.ndarray) -> np.ndarray:
        return tower(torch.from_numpy(pixels).to(tower.dtype)).pooler_output.float().numpy()

    return model


@cache
def _exported() -> Path:
    """The image tower as ONNX. The export takes a while, so it is kept in the temporary folder."""
    import torch

    from unspur.files import atomic

    file = Path(tempfile.gettempdir()) / f"unspur-stock-{DEFAULT_REVISION[:8]}.onnx"
    if not file.exists():
        program = torch.onnx.export(
            _tower("fp32"),
            (torch.zeros(2, 3, 224, 224),),
            dynamic_shapes=[{0: "batch"}],
            verbose=False,
        )
        with atomic(file) as draft:
            program.save(draft, external_data=False)
    return file


def _onnxruntime() -> Model:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(_exported())
    return lambda pixels: session.run(None, {"pixel_values": pixels})[POOLED]


def _openvino() -> Model:
    from unspur.encode.int8.ops import core

    compiled = core.compile_model(_exported(), "CPU")
    return lambda pixels: compiled(pixels)[POOLED]
