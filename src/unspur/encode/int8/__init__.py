"""The fast CPU path: CLIP and SigLIP image towers with 8-bit products, run by OpenVINO."""

from unspur.encode.int8.runtime import MERGES, Int8Tower, suits

__all__ = ["MERGES", "Int8Tower", "suits"]
