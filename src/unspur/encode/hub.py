"""Find an encoder's files: in a folder, in the hub's local cache, or last of all on the hub."""

import hashlib
import os
from pathlib import Path

from unspur.cache import content_keys
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION
from unspur.errors import InputError
from unspur.progress import log

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Settings, tokenizers and safetensors. Never code, never a pickle.
_PATTERNS = ["*.json", "model*.safetensors", "*.model", "vocab.txt", "merges.txt"]
# The hash of a folder that holds a copy of the default encoder, as on a machine with no network.
_DEFAULT_COPY = "c573669e375a4f163a3215b10266a30853d6cd3f"


def identify(name: str) -> tuple[str, str]:
    """The name to record for an encoder, and its revision."""
    if name == DEFAULT_ENCODER:
        return name, DEFAULT_REVISION
    folder = Path(name).expanduser()
    if folder.is_dir():
        return str(folder.resolve()), _folder_revision(folder)
    return name, _snapshot(name, None).name


def model_folder(name: str, revision: str) -> Path:
    """The folder that holds exactly this revision, downloaded if need be."""
    folder = Path(name)
    if not folder.is_absolute():
        return _snapshot(name, revision)
    if not folder.is_dir() or _folder_revision(folder) != revision:
        raise InputError(
            f"The encoder in {folder} is gone or has changed since this run was made. "
            "Put it back, or start a new run."
        )
    return folder


def model_files(folder: Path) -> list[Path]:
    """The files that make up the encoder in ``folder``."""
    return sorted({file for pattern in _PATTERNS for file in folder.glob(pattern)})


def _folder_revision(folder: Path) -> str:
    _require_weights(folder, str(folder))
    files = model_files(folder)
    listing = list(zip((file.name for file in files), content_keys(files), strict=True))
    revision = hashlib.sha256(repr(listing).encode()).hexdigest()[:40]
    return DEFAULT_REVISION if revision == _DEFAULT_COPY else revision


def _require_weights(folder: Path, name: str) -> None:
    if not (folder / "config.json").exists() or not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"The encoder {name} has no config.json and model.safetensors. Save a CLIP-like model "
            "and its processor to a folder with transformers' save_pretrained, and pass that."
        )


def _snapshot(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    def fetch(*, offline: bool) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=_PATTERNS, local_files_only=offline
            )
        )

    try:
        try:
            folder = fetch(offline=True)
            _require_weights(folder, name)
        except (OSError, InputError):
            log.info("Downloading %s, once.", name)
            folder = fetch(offline=False)
    except Exception as error:  # the hub's client raises many kinds, some from its HTTP library
        raise InputError(
            f"The encoder {name} is not a folder, is not on this machine and could not be "
            f"downloaded ({type(error).__name__}). Check the name, the network and the disk, or "
            "copy the model here and pass its folder as --encoder."
        ) from error
    _require_weights(folder, name)
    return folder
