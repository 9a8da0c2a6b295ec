"""The default list of visible things, and text vectors for it and for any other phrase."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import safe_open

from unspur.data.names import check_phrase
from unspur.errors import InputError
from unspur.files import StrPath

if TYPE_CHECKING:
    from unspur.encode.encoder import Encoder

WORD_LIST = Path(__file__).with_name("vocabulary.txt")
SHIPPED_VECTORS = Path(__file__).with_name("vocabulary.safetensors")

# Holmex subtracts one of these from every phrase. Their vectors ship, but they are not entries.
BACKGROUND_WORDS = ("other", "a", "that", "else")


def phrases() -> list[str]:
    """The default vocabulary."""
    return list(_default())


def is_default(words: Sequence[str]) -> bool:
    return list(words) == phrases()


def kinds() -> list[str]:
    """What sort of thing each of ``phrases()`` is.

    Things: ``object``, ``animal``, ``plant``, ``food``, ``body`` (parts and marks on them),
    ``person``. Their looks: ``attribute`` (of people, with poses), ``color``, ``pattern``,
    ``material``. Their setting: ``place`` (with backgrounds), ``weather`` (with lighting).
    The picture itself: ``style`` (medium, viewpoint, instrument), ``artefact`` (with overlays).
    """
    return list(_default().values())


def read_list(path: StrPath) -> list[str]:
    """Read a user's vocabulary: a phrase a line, less repeats, ``# comments`` and ``[kinds]``."""
    try:
        found = _parse(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it so, one phrase a line.") from error
    if not found:
        raise InputError(f"{path} lists no phrases. Write one on each line.")
    return list(found)


def listed(base: StrPath | Sequence[str] | None, added: Sequence[str] | None = None) -> list[str]:
    """A vocabulary (a file, a list, or None for the default) and ``added``, each phrase once."""
    if isinstance(base, str | os.PathLike):
        base = read_list(base)
    added = [added] if isinstance(added, str) else added or ()
    given = [*(phrases() if base is None else map(check_phrase, base)), *map(check_phrase, added)]
    if base is not None and not base and not added:
        raise InputError("The vocabulary is empty. List some phrases.")
    return list({phrase.casefold(): phrase for phrase in given}.values())


def vectors(encoder: Encoder, phrases: Sequence[str]) -> np.ndarray:
    """Unit text vectors, (m, d) float32. Only phrases that do not ship reach the text tower."""
    revision, known = shipped()
    if encoder.spec.revision != revision:
        return encoder.texts(list(phrases))
    if not phrases:
        return np.empty((0, len(known[BACKGROUND_WORDS[0]])), np.float32)
    if new := list(dict.fromkeys(phrase for phrase in phrases if phrase.lower() not in known)):
        known = known | dict(zip(map(str.lower, new), encoder.texts(new), strict=True))
    return np.stack([known[phrase.lower()] for phrase in phrases])


@cache
def shipped() -> tuple[str, dict[str, np.ndarray]]:
    """The revision of the encoder whose vectors ship, and its (d,) unit vector for each phrase."""
    with safe_open(SHIPPED_VECTORS, framework="numpy") as file:
        about = file.metadata()
        matrix = file.get_tensor("vectors").astype(np.float32)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True)
    return about["revision"], dict(zip(json.loads(about["phrases"]), matrix, strict=True))


@cache
def _default() -> dict[str, str]:
    return _parse(WORD_LIST.read_text(encoding="utf-8"))


def _parse(text: str) -> dict[str, str]:
    """Map each phrase to the ``[kind]`` that it stands under."""
    found: dict[str, str] = {}
    kind = ""
    for line in text.splitlines():
        phrase = " ".join(line.split())
        if phrase.startswith("[") and phrase.endswith("]"):
            kind = phrase[1:-1]
        elif phrase and not phrase.startswith("#"):
            found.setdefault(phrase, kind)
    return found
