"""The towers of an encoder in either format. Importing this imports torch."""

from pathlib import Path

from unspur.encode.hub import is_open_clip
from unspur.encode.open_clip_towers import OpenClipImageModule, OpenClipTextTower
from unspur.encode.towers import ImageModule, TextTower


def image_module(folder: Path) -> ImageModule:
    return OpenClipImageModule(folder) if is_open_clip(folder) else ImageModule(folder)


def text_tower(folder: Path) -> TextTower | OpenClipTextTower:
    return OpenClipTextTower(folder) if is_open_clip(folder) else TextTower(folder)
