"""What a fast path needs to know about a model, from pictures that are nobody's data.

The default encoder's figures are shipped; ``python -m unspur.encode.calibration`` remakes them.
"""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from safetensors.numpy import load_file, save_file

from unspur.data.images import open_image
from unspur.encode.hub import model_folder
from unspur.encode.pixels import Preprocessing
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION

SHIPPED = Path(__file__).with_name("calibration.safetensors")
_WATCHED = ("q_proj", "out_proj", "fc1")


def sample(preprocessing: Preprocessing) -> np.ndarray:
    """``(8, side, side, 3)`` uint8: scikit-learn's two photographs, parts of them, and drawings."""
    package = find_spec("sklearn")  # found, not imported, which would take a second
    assert package and package.origin
    photos = Path(package.origin).parent / "datasets" / "images"
    temple = open_image(photos / "china.jpg")
    flower = open_image(photos / "flower.jpg")
    shapes = Image.new("RGB", (256, 256), "white")
    draw = ImageDraw.Draw(shapes)
    draw.ellipse((20, 30, 140, 150), fill="gold", outline="black", width=4)
    draw.polygon([(120, 230), (180, 90), (240, 230)], fill="teal", outline="black", width=4)
    draw.rectangle((20, 180, 90, 235), fill="crimson")
    pictures = [
        temple,
        flower,
        shapes,
        temple.crop((60, 60, 300, 300)),
        temple.crop((380, 200, 640, 427)),
        flower.crop((0, 130, 260, 427)),
        ImageOps.grayscale(flower.crop((170, 80, 450, 380))),
        ImageOps.invert(ImageOps.grayscale(temple)),
    ]
    return np.stack([preprocessing.whole(picture) for picture in pictures])


def agreement(fast: np.ndarray, exact: np.ndarray) -> float:
    """The mean cosine of two ``(n, d)`` encodings, less the mean that all pictures share."""
    centre = exact.mean(0, dtype=np.float32)
    fast = fast - centre
    exact = exact - centre
    lengths = np.sqrt(np.vecdot(fast, fast) * np.vecdot(exact, exact))
    return float(np.mean(np.vecdot(fast, exact) / lengths))


def calibration(folder: Path, revision: str) -> dict[str, np.ndarray]:
    """The shipped :func:`calibrate` of the default encoder, or a fresh one of another."""
    return load_file(SHIPPED) if revision == DEFAULT_REVISION else calibrate(folder)


def calibrate(folder: Path) -> dict[str, np.ndarray]:
    """Run the sample at full precision, through transformers.

    Returns its ``"vectors"``, and under a linear layer's name the ``(2, inputs)`` mean and
    deviation of what enters it. Rounding to float16 hides the differences between machines.
    """
    import torch

    from unspur.encode.tower_formats import image_module

    module = image_module(folder)
    found = {}
    vision = getattr(module.model, "vision_model", module.model)
    for name, layer in vision.named_modules():
        if name.startswith("encoder.") and name.endswith(_WATCHED):

            def watch(_: object, inputs: tuple[torch.Tensor], name: str = name) -> None:
                [tokens] = inputs
                found[name] = torch.stack([tokens.mean((0, 1)), tokens.std((0, 1))])

            layer.register_forward_pre_hook(watch)
    pixels = torch.tensor(sample(module.preprocessing))
    found["vectors"] = module(module.normalise(pixels))
    return {name: values.half().numpy() for name, values in found.items()}


if __name__ == "__main__":
    save_file(calibrate(model_folder(DEFAULT_ENCODER, DEFAULT_REVISION)), SHIPPED)
