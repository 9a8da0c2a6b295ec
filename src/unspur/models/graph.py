"""Moved to `unspur.models.onnx_network`."""

from unspur.models.onnx_network import OnnxNetwork as GraphNetwork
from unspur.models.onnx_network import open_session

__all__ = ["GraphNetwork", "open_session"]
