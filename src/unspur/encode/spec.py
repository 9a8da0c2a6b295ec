"""What a run records about its encoder, so that vectors of different kinds never mix."""

from dataclasses import dataclass

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
PREPROCESSING = "whole-1"


@dataclass(frozen=True)
class EncoderSpec:
    """Everything that decides an image's vector.

    ``name`` is a hub name or an absolute folder, and ``revision`` the hub's commit or a hash of the
    folder. ``preprocessing`` names the way from file to pixels, ``numeric`` the arithmetic.
    """

    name: str
    revision: str
    preprocessing: str
    numeric: str
