import io

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def picture():
    """64 x 48, a different colour in each quarter, so that any turn or flip shows."""
    quarters = np.array([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [240, 220, 40]]], np.uint8)
    return Image.fromarray(quarters.repeat(24, axis=0).repeat(32, axis=1))


@pytest.fixture(scope="session")
def make():
    """``make(folder, *paths)`` writes a small PNG at each path, no two alike."""
    count = 0

    def make(folder, *paths):
        nonlocal count
        for path in paths:
            count += 1
            png = io.BytesIO()
            Image.new("RGB", (4, 4), (count % 256, count // 256 % 256, 0)).save(png, "PNG")
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(png.getvalue())
        return folder

    return make
