import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def write_pictures(tmp_path):
    def write(count, size=(60, 45)):
        rng = np.random.default_rng(0)
        paths = [str(tmp_path / f"{i}.png") for i in range(count)]
        for path in paths:
            coarse = rng.integers(0, 256, (3, 4, 3), dtype=np.uint8)
            Image.fromarray(coarse).resize(size).save(path)
        return paths

    return write


@pytest.fixture
def files(write_pictures):
    return write_pictures(11)
