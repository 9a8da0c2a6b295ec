"""OpenVINO with its usage reports off, and short forms of its operations. Import it from here."""

import os
from typing import TypeAlias

import numpy as np

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read when openvino is imported
import openvino as ov
import openvino.opset13 as op

__all__ = ["Node", "constant", "core", "op", "ov", "reshape"]

Node: TypeAlias = ov.Node

# One for the whole process. Each core sets up a signal stack, and if two are freed in the wrong
# order the process is left with a freed one, so that the next Ctrl-C or child's exit crashes it.
core = ov.Core()


def constant(values: np.ndarray | float) -> Node:
    """A float32 constant."""
    return op.constant(np.asarray(values, np.float32))


def reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, list(shape), False)
