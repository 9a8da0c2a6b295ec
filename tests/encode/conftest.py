import pytest
from encode.plain import IMPORTS, plain_model


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, for this process and for those that it starts."""
    monkeypatch.setenv("UNSPUR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", IMPORTS)
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    return plain_model(tmp_path / "model")


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A cache in which the default encoder is converted once, by whichever test comes first."""
    return tmp_path_factory.mktemp("converted")
