"""``embed``: fill the cache, and nothing else."""

from typing import Any

import pandas as pd

from unspur.data.dataset import read_data
from unspur.encode.encoder import Encoder
from unspur.encode.spec import DEFAULT_ENCODER
from unspur.files import StrPath


def embed(
    data: Any,
    *,
    encoder: StrPath = DEFAULT_ENCODER,
    exact: bool = False,
    tiles: bool = False,
    path_column: str | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Encode every image of every split. Returns ``path, problem``; empty for a good image."""
    read = read_data(data, split=None, labelled=False, path_column=path_column)
    failures = (
        Encoder.choose(encoder, exact=exact).images(read.files, tiles=tiles, ray=ray).failures
    )
    return pd.DataFrame({"path": read.paths, "problem": [failures.get(f, "") for f in read.files]})
