"""OpenVINO with its usage reports off, and short forms of its operations. Import it from here."""

import os
from typing import TypeAlias

import numpy as np

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # read when openvino is imported
import openvino as ov
import openvino.opset13 as op

__all__ = ["Node", "constant", "op", "ov", "reshape"]

Node: TypeAlias = ov.Node


def constant(values: np.ndarray | float) -> Node:
    """A float32 constant."""
    return op.constant(np.asarray(values, np.float32))


def reshape(x: Node, *shape: int) -> Node:
    return op.reshape(x, list(shape), False)
