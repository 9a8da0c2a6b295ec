"""The real `Encoder` around a model that needs no torch, so that processes start quickly.

``python -m encode.plain MODEL FOLDER OUT`` encodes a folder's files, as ``unspur embed`` would.
"""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from unspur.cache import ArrayCache, content_keys
from unspur.encode.encoder import Encoder

WIDTH = 192
IMPORTS = os.pathsep.join(str(Path(__file__).parents[2] / name) for name in ("tests", "src"))


class Plain(Encoder):
    """A picture's vector is its own 8 x 8 pixels.

    ``config.json`` may name a ``log`` of every batch, the batches to ``die_at``, counted over all
    processes, and whether to ``stall_at`` one until the process is killed.
    """

    encoded = 0

    def embed_pixels(self, pixels):
        plan = json.loads((self.folder / "config.json").read_text())
        if "log" in plan:
            with Path(plan["log"]).open("ab", buffering=0) as log:
                log.write(f"{os.getpid():10}\n".encode())
                number = log.tell() // 11
            if number in plan.get("die_at", ()):
                os.kill(os.getpid(), signal.SIGKILL)
            if number == plan.get("stall_at"):
                signal.pause()
        self.encoded += len(pixels)
        x = pixels.reshape(len(pixels), WIDTH) - np.float32(127.5)
        return x / np.linalg.norm(x, axis=1, keepdims=True)


def is_cached(encoder, files):
    """``(n,)`` bool: which 8-bit files have their vector in the cache."""
    keys = content_keys([str(file) for file in files])
    stored = ArrayCache(encoder._namespace("images")).get(keys)
    return np.array([key in stored for key in keys], bool)


def plain_model(folder, **plan):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(plan, default=str))
    (folder / "model.safetensors").touch()
    settings = {"size": 8, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def write_noise(folder, count, *, seed=0):
    """Write ``count`` files. Returns them, and the vectors that `Plain` must give for them."""
    folder.mkdir(exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
    files = [folder / f"{number:04}.bmp" for number in range(count)]
    for file, picture in zip(files, pixels, strict=True):
        Image.fromarray(picture).save(file)
    x = pixels.reshape(count, WIDTH) - np.float32(127.5)
    return files, (x / np.linalg.norm(x, axis=1, keepdims=True)).astype(np.float16)


if __name__ == "__main__":
    model, images, out = map(Path, sys.argv[1:])
    np.save(out, Plain.choose(model).images(sorted(images.iterdir())).vectors)
