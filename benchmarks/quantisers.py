"""Our 8-bit graphs against NNCF's, for speed and for agreement with full precision.

    python -m benchmarks.quantisers encoder IMAGES...    the default encoder
    python -m benchmarks.quantisers model IMAGES...      a ResNet-50

It needs ``pip install nncf``. IMAGES are folders, and each gets a table. Graphs are calibrated on
some of a folder's images, but for our encoder, which needs none, and judged on others. They take
turns, and speed is per second of the process's CPU time, so a busy machine favours none.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks import stock
from benchmarks.tasks import markdown
from unspur.data.images import open_image
from unspur.encode import hardware
from unspur.encode.calibration import agreement
from unspur.encode.encoder import Encoder
from unspur.encode.int8.ops import core, ov
from unspur.encode.int8.queue import Queue, cpu_settings
from unspur.encode.stream import batches
from unspur.models import converted
from unspur.models.loading import load_model

Pictures = list[Image.Image]
# A path's name, what prepares one picture for it, and what maps prepared ones to (n, d) outputs.
Contender = tuple[str, Callable[[Image.Image], np.ndarray], Callable[[Any], np.ndarray]]

EXACT = "OpenVINO, f32"
PICTURES_A_TURN = 8


def import_nncf() -> Any:
    os.environ["NNCF_CI"] = "1"  # turns its usage reports off
    import nncf

    return nncf


def runner(graph: ov.Model, floats: str) -> Callable[[Any], np.ndarray]:
    queue = Queue(core.compile_model(graph, "CPU", cpu_settings(floats)))
    return lambda inputs: queue(inputs)[0]


def with_floats(name: str, graph: ov.Model, prepare: Callable) -> Iterator[Contender]:
    """The graph with what is not in 8 bits at each precision that this CPU has."""
    for floats in ["f32", "bf16"] if hardware.has_bf16() else ["f32"]:
        yield f"{name}, {floats}", prepare, runner(graph, floats)


def encoder(to_fit: Pictures) -> Iterator[Contender]:
    nncf = import_nncf()
    exact = Encoder.choose(exact=True)
    module, preprocess = exact.image_module()

    def prepare(picture: Image.Image) -> np.ndarray:
        return preprocess(picture)[None].numpy()

    inputs = [prepare(picture) for picture in to_fit]
    program = torch.export.export(module, (torch.from_numpy(inputs[0]),))
    graph = ov.convert_model(program, input=list(inputs[0].shape))
    yield from with_floats("OpenVINO", graph, prepare)
    for numeric in ("int8-merged", "int8"):
        ours = Encoder(replace(exact.spec, numeric=numeric))
        yield f"ours, {numeric}", ours.preprocessing.whole, ours.embed_pixels
    full = nncf.quantize(graph, nncf.Dataset(inputs), model_type=nncf.ModelType.TRANSFORMER)
    yield from with_floats("NNCF", full, prepare)
    yield from with_floats("NNCF, weights alone", nncf.compress_weights(graph.clone()), prepare)


def model(to_fit: Pictures) -> Iterator[Contender]:
    """Outputs are the logits, less their mean."""
    nncf = import_nncf()
    module = timm.create_model("resnet50.a1_in1k", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    classes = [str(number) for number in range(1000)]
    network = load_model(
        module, classes=classes, model_classes=classes, transform=transform
    ).network

    def prepare(picture: Image.Image) -> np.ndarray:
        return network.graph_input(network.prepare(picture))

    def logits(features: Callable[[Any], np.ndarray], inputs: Any) -> np.ndarray:
        found = network.layer(features(inputs))
        return found - found.mean(1, keepdims=True)

    def values(conversion: converted.Converted, inputs: Any) -> np.ndarray:
        return conversion.outputs(inputs)

    inputs = [prepare(picture) for picture in to_fit]
    graph = network.openvino_graph(inputs[0])
    contenders = list(with_floats("OpenVINO", graph, prepare))
    few = inputs[: converted.EXAMPLES // 2]
    candidates = converted.candidates(network, few)
    for kept, conversion in zip(("stem", "first block"), candidates, strict=False):
        contenders.append((f"ours, f32 to the {kept}", prepare, partial(values, conversion)))
    convolutions = [op for op in graph.get_ordered_ops() if op.get_type_name() == "Convolution"]
    for kept, count in {"nowhere": 0, "to the first block": 5}.items():
        ignored = nncf.IgnoredScope(names=[op.get_friendly_name() for op in convolutions[:count]])
        quantised = nncf.quantize(graph, nncf.Dataset(inputs), ignored_scope=ignored)
        contenders.append((f"NNCF, f32 {kept}", prepare, runner(quantised, "f32")))
    for name, _, features in contenders:
        yield name, prepare, partial(logits, features)


def compare(contenders: list[Contender], pictures: Pictures) -> Iterator[dict[str, object]]:
    seconds = defaultdict(float)
    outputs = defaultdict(list)
    for _, prepare, run in contenders:
        run(np.stack([prepare(pictures[0])]))
    for turn in batches(pictures, PICTURES_A_TURN):
        for name, prepare, run in contenders:
            inputs = np.stack([prepare(picture) for picture in turn])
            start = time.process_time()
            outputs[name].append(run(inputs))
            seconds[name] += time.process_time() - start
    exact = np.concatenate(outputs[EXACT])
    spread = np.linalg.norm(exact - exact.mean(0))
    for name, parts in outputs.items():
        found = np.concatenate(parts)
        yield {
            "path": name,
            "images a CPU second": len(pictures) / seconds[name],
            "centred cosine": agreement(found, exact),
            "error / spread": np.linalg.norm(found - exact) / spread,
        }


def main() -> None:
    parts = {part.__name__: part for part in (encoder, model)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--calibration-images", type=int, default=64)
    parser.add_argument("--images", type=int, default=96)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["UNSPUR_CACHE"] = cache
        for folder in options.folders:
            files = np.random.default_rng(0).permutation(sorted(folder.iterdir()))
            count = options.calibration_images
            pictures = [open_image(file) for file in files[: count + options.images]]
            contenders = list(parts[options.part](pictures[:count]))
            rows = list(compare(contenders, pictures[count:]))
            print(f"{stock.machine()}; {folder}\n\n{markdown(rows, digits=3)}\n")


if __name__ == "__main__":
    main()
