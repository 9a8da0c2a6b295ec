"""Find a model's files: in a folder, in the hub's local cache, or last of all on the hub."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from unspur.cache import content_keys
from unspur.encode.spec import DEFAULT_ENCODER, DEFAULT_REVISION
from unspur.errors import InputError
from unspur.progress import log

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Settings, tokenizers and weights. Never code, and a pickle is read for its tensors alone.
_SETTINGS = ["*.json", "*.model", "vocab.txt", "merges.txt"]
_TRANSFORMERS_WEIGHTS = "model*.safetensors"
_OPEN_CLIP_WEIGHTS = ["open_clip_model.safetensors", "open_clip_pytorch_model.bin"]
_WEIGHTS = [_TRANSFORMERS_WEIGHTS, *_OPEN_CLIP_WEIGHTS]  # the first that a model has is used
_TOKENIZERS = ["tokenizer.model", "tokenizer.json", "spiece.model", "vocab.json", "vocab.txt"]
_PATIENCE_SECONDS = 10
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
    formats = [pattern for pattern in _WEIGHTS if _has(folder, pattern)]
    return _files(folder, [*_SETTINGS, *formats[:1]])


def settings_files(folder: Path) -> list[Path]:
    """A model's settings and tokenizer."""
    return _files(folder, _SETTINGS)


def text_model_config(folder: Path, repository: str) -> Path:
    """The folder with the config.json of the text model that an open_clip encoder is built on."""
    return _borrowed(folder, repository, ["config.json"], ["config.json"])


def tokenizer_folder(folder: Path, repository: str) -> Path:
    """The folder with an open_clip encoder's tokenizer, which ``repository`` also has."""
    if _has(folder, *_TOKENIZERS):
        return folder
    return _borrowed(folder, repository, _SETTINGS, _TOKENIZERS)


def _borrowed(folder: Path, repository: str, patterns: list[str], any_of: list[str]) -> Path:
    """Files that the encoder in ``folder`` takes from a second repository. Never its weights."""

    def is_complete(copy: Path) -> bool:
        return _has(copy, *any_of)

    beside = folder / "text_model"
    for copy in (beside, Path(repository)):
        if is_complete(copy):
            return copy
    try:
        return fetch(repository, None, patterns, [[]], is_complete, newest=False)
    except NotFetched as error:
        included = " ".join(f"--include '{pattern}'" for pattern in _SETTINGS)
        advice = error.advice or (
            f"On a machine with a network, run `hf download {repository} {included} --local-dir "
            f"text_model`, and put that folder in {folder}."
        )
        raise InputError(
            f"The encoder also needs the settings of its text model, {repository}, which are not "
            f"on this machine and could not be downloaded. {advice}"
        ) from error


def is_open_clip(folder: Path) -> bool:
    """Whether the encoder in ``folder`` is in open_clip's format, and not also in transformers'."""
    if _has(folder, _TRANSFORMERS_WEIGHTS):
        return False
    return _has(folder, *_OPEN_CLIP_WEIGHTS) and _has(folder, "open_clip_config.json")


def _has(folder: Path, *patterns: str) -> bool:
    """Whether ``folder`` holds a file that fits any of ``patterns``."""
    return any(file.exists() for file in _files(folder, patterns))


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern)})


def _folder_revision(folder: Path) -> str:
    _require_weights(folder, str(folder))
    files = model_files(folder)
    listing = list(zip((file.name for file in files), content_keys(files), strict=True))
    revision = hashlib.sha256(repr(listing).encode()).hexdigest()[:40]
    return DEFAULT_REVISION if revision == _DEFAULT_COPY else revision


def _has_weights(folder: Path) -> bool:
    if is_open_clip(folder):
        return True
    shards = {file.name for file in folder.glob(_TRANSFORMERS_WEIGHTS)}
    with suppress(OSError, ValueError, KeyError):
        index = json.loads((folder / "model.safetensors.index.json").read_bytes())
        if "model.safetensors" not in shards and not shards >= set(index["weight_map"].values()):
            return False
    return bool(shards) and (folder / "config.json").exists()


def _require_weights(folder: Path, name: str) -> None:
    if not _has_weights(folder):
        raise InputError(
            f"The encoder {name} has no config.json and model.safetensors, and is not in "
            "open_clip's format. Save a CLIP-like model and its processor to a folder with "
            "transformers' save_pretrained, and pass that."
        )


def _is_complete(folder: Path) -> bool:
    """Another program may have cached the weights alone, or the tokenizer in another form."""
    if is_open_clip(folder):
        return True
    if not _has_weights(folder):
        return False
    config = (folder / "config.json").read_bytes()
    has_processor = _has(folder, "preprocessor_config.json", "processor_config.json")
    if not has_processor and b"pretrained_cfg" not in config:
        return False
    if b'"text_config' not in config:
        return True
    if folder.name == DEFAULT_REVISION:  # its text tower reads this form alone
        return _has(folder, "tokenizer.model")
    return _has(folder, *_TOKENIZERS)


def _snapshot(name: str, revision: str | None) -> Path:
    try:
        formats = [[pattern] for pattern in _WEIGHTS]
        folder = fetch(name, revision, _SETTINGS, formats, _is_complete, newest=False)
    except NotFetched as error:
        advice = error.advice or (
            "Check the name, the network and the disk, or copy the model here and pass its folder "
            "as --encoder."
        )
        raise InputError(
            f"The encoder {name} is not a folder, is not on this machine and could not be "
            f"downloaded ({type(error.__cause__).__name__}). {advice}"
        ) from error
    _require_weights(folder, name)
    return folder


class NotFetched(Exception):
    """The hub did not supply a model. ``advice`` is a sentence, where the cause is known."""

    def __init__(self, advice: str) -> None:
        super().__init__(advice)
        self.advice = advice


def fetch(
    name: str,
    revision: str | None,
    settings: Sequence[str],
    weights: Sequence[Sequence[str]],
    is_complete: Callable[[Path], bool],
    *,
    newest: bool,
) -> Path:
    """A hub model's folder, whose last part is its commit.

    Args:
        settings: patterns of the files to fetch, beside the weights.
        weights: patterns for each format of weights. The first that the model has is fetched.
        is_complete: whether a copy on this machine needs nothing more.
        newest: ask the hub for the current commit, though there is such a copy. The copy is still
            used if the hub cannot be reached.
    """
    from huggingface_hub import HfApi, snapshot_download

    here = None
    for patterns in weights:
        with suppress(OSError, ValueError):
            wanted = [*settings, *patterns]
            folder = Path(
                snapshot_download(
                    name, revision=revision, allow_patterns=wanted, local_files_only=True
                )
            )
            if here is None or is_complete(folder):
                here = folder
    if here is not None and is_complete(here) and not newest:
        return here
    try:
        about = HfApi().model_info(name, revision=revision, timeout=_PATIENCE_SECONDS)
        if here is not None and here.name == about.sha and is_complete(here):
            return here
        listed = [file.rfilename for file in about.siblings or []]
        offered = [patterns for patterns in weights if _any_fits(listed, patterns)]
        log.info("Downloading %s, once.", name)
        wanted = [*settings, *(offered or weights)[0]]
        return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # the hub's client raises many kinds, some from its HTTP library
        if here is None or not (is_complete(here) or _has_weights(here)):
            raise NotFetched(_advice(error)) from error
        if newest:
            log.warning(
                "The hub did not say which commit of %s is current, so this is the copy here, %s.",
                name,
                here.name[:8],
            )
        return here


def _any_fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for name in names for pattern in patterns)


def _advice(error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    causes = [error, error.__cause__]
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return "It is gated: accept its terms on its page of the hub, then run `hf auth login`."
    if any(isinstance(cause, RepositoryNotFoundError) for cause in causes):
        return "Check the name. If the model is private, run `hf auth login`."
    return ""
