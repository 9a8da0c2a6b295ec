"""The hash by which the report, the model card and an evaluation name a repaired model."""

import json

import numpy as np

from unspur.cache import digest
from unspur.run.records import Fix


def repair_hash(fix: Fix) -> str:
    """Of the repaired model: the original, and all that the repair added to it."""
    parts: list[str | np.ndarray] = [fix.method, fix.inputs or fix.stamp, repr(fix.threshold)]
    for name, value in sorted(fix.state.items()):
        if not isinstance(value, np.ndarray):
            value = value.to_csv() if hasattr(value, "to_csv") else json.dumps(value)
        parts += [name, value]
    return digest(*parts)[:12]
