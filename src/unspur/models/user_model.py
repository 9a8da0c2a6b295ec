"""The user's classifier, speaking the data's class order, with its outputs cached."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unspur.cache import READER_VERSION, Computed, Missing, compute_missing, content_keys, digest
from unspur.data.images import UnreadableImage, open_image
from unspur.errors import InputError, some
from unspur.models.network import Layer, Network, probes
from unspur.models.output_scale import OutputScale
from unspur.progress import bar

_BATCH = 8
_CHUNK = 64  # images between two writes to the cache
_READERS = 4


class Model:
    """Made by ``load_model``.

    ``fast=True`` allows half precision where the hardware gains by it and the model bears it.
    That is for fitting; predictions are made at full precision.

    A model with no final linear layer may give logits or probabilities. Unless ``output_scale`` is
    set, the first call for logits decides which, so that call should be on many images.
    """

    def __init__(
        self,
        network: Network,
        *,
        classes: Sequence[str],
        model_classes: Sequence[str] | None,
        loader: Callable[[str], Any] | None,
        origin: dict[str, Any],
    ):
        self.network = network
        self.classes = list(classes)
        self.output_scale: OutputScale | None = None
        self._loader = loader
        self._origin = origin
        self._inspected = False
        self._preprocessing = ""
        self.outputs = _output_classes(network.labels, model_classes, self.classes)
        self.columns = [self.outputs.index(name) for name in self.classes]
        network.labels = self.outputs
        if loader is None:  # with a loader, only the user's own files are known to fit
            prepared = [network.prepare(picture) for picture in probes()]
            self._inspect(prepared[0], network.prepare(probes()[0]))
            self._preprocessing = digest(*map(_content, prepared))

    @property
    def format(self) -> str:
        """``transformers``, ``timm``, ``onnx``, ``module`` or ``function``."""
        return self.network.format

    @cached_property
    def record(self) -> dict[str, Any]:
        """What ``reopen_model`` needs, as JSON."""
        record = {"format": self.format, "classes": self.classes, "model_classes": self.outputs}
        record |= {"fingerprint": self.network.identity(), **self._origin}
        if self._loader is None and (record["source"] is None or record["python_transform"]):
            batch = [self.network.prepare(picture) for picture in probes()]
            record["probe"] = self._scores(self.network.run(batch, fast=False)).tolist()
        return record

    @property
    def layer(self) -> Layer | None:
        """The final linear layer, one row per class of the data.

        With a loader it is known once an image has been run.
        """
        layer = self.network.layer
        if layer is None:
            return None
        bias = None if layer.bias is None else self._ordered(layer.bias[None])[0]
        return Layer(self._ordered(layer.weight.T).T, bias)

    def native(self, layer: Layer) -> Layer:
        """A layer with one row per class of the data, in the model's own order and form."""
        assert self.network.layer is not None
        rows = np.argsort(self.columns)
        weight, bias = layer.weight[rows], None if layer.bias is None else layer.bias[rows]
        if len(self.network.layer.weight) == 1:
            return Layer(np.diff(weight, axis=0), None if bias is None else np.diff(bias))
        return Layer(weight, bias)

    def logits(self, files: Sequence[str], *, fast: bool = False) -> np.ndarray:
        """(n, k) in the order of ``classes``; a row of NaN for a file that cannot be read."""
        values = self._values(files, fast)
        read = ~np.isnan(values).all(axis=1)
        logits = np.full((len(files), len(self.classes)), np.nan)
        if read.any():
            logits[read] = self._logits(values[read])
        return logits

    def features(self, files: Sequence[str], *, fast: bool = False) -> np.ndarray:
        """(n, d) inputs of the final linear layer; NaN for a file that cannot be read."""
        values = self._values(files, fast)
        if self.network.layer is None:
            raise InputError(
                "This model does not end in a linear layer that can be refitted. Repair it with "
                "`--method transfer`, or retrain it with the weights from `export --weights`."
            )
        width = self.network.layer.weight.shape[1]
        return np.broadcast_to(values, (len(files), width)).copy()

    def picture_features(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """(n, d) fast features of pictures in memory, cached by their pixels."""
        keys = [digest(np.asarray(picture)) for picture in pictures]
        return self._cached(keys, lambda i: self.network.prepare(pictures[i]), fast=True)

    def picture_logits(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """(n, k) fast logits of pictures in memory, in the order of ``classes``."""
        return self._logits(self.picture_features(pictures))

    def scale_of(self, outputs: np.ndarray, prepared: Sequence[Any]) -> OutputScale:
        """What the network's own ``outputs`` for some ``prepared`` images are, for an export."""
        if self.network.layer is None:
            return self.output_scale or OutputScale.judge(outputs)
        logits = self.network.layer(self.network.run(prepared, fast=False))
        return OutputScale.behind_layer(outputs, logits)

    def open(self, file: str, *, at_least: int | None = None) -> Any:
        """An image as the model's transform takes it, or None if it cannot be read.

        ``at_least`` lets a large JPEG be decoded at a fraction of its size: see `open_image`.
        """
        try:
            return self._loader(file) if self._loader else open_image(file, at_least=at_least)
        except (UnreadableImage, OSError):
            return None

    def save(self, layer: Layer, out: Path) -> None:
        """Write the model with ``layer`` as its last, in the format that it came in."""
        self.network.save(self.native(layer), out)

    def _values(self, files: Sequence[str], fast: bool) -> np.ndarray:
        """What the network gives for each file, with NaN rows for the unreadable."""
        if self._loader is None:
            keys = content_keys(files)
            return self._cached(keys, lambda i: self._prepare(files[i]), fast=fast, shown=True)
        parts = {}
        with bar("Running the model", len(files)) as advance:
            for start in range(0, len(files), _CHUNK):
                chunk = [self._prepare(file) for file in files[start : start + _CHUNK]]
                # A loader cannot be hashed, but what it loads can.
                keys = ["" if one is None else _content(one) for one in chunk]
                if any(keys) and not self._inspected:
                    first = next(i for i, key in enumerate(keys) if key)
                    self._inspect(chunk[first], self._prepare(files[start + first]))
                if any(keys):
                    parts[start] = self._cached(keys, chunk.__getitem__, fast=fast)
                advance(len(chunk))
        width = max((part.shape[1] for part in parts.values()), default=1)
        values = np.full((len(files), width), np.nan, np.float32)
        for start, part in parts.items():
            values[start : start + len(part)] = part
        return values

    def _cached(
        self, keys: list[str], prepare: Callable[[int], Any], *, fast: bool, shown: bool = False
    ) -> np.ndarray:
        def run(missing: list[Missing]) -> Generator[list[Computed], None, None]:
            with ThreadPoolExecutor(_READERS) as readers:
                for start in range(0, len(missing), _CHUNK):
                    rows = [one.row for one in missing[start : start + _CHUNK]]
                    pairs = zip(rows, readers.map(prepare, rows), strict=True)
                    ready = {row: one for row, one in pairs if one is not None}
                    values = self._run(list(ready.values()), fast) if ready else []
                    made = [Computed(r, {"values": v}) for r, v in zip(ready, values, strict=True)]
                    yield made + [Computed(r, failure="unreadable") for r in rows if r not in ready]

        name = self.network.namespace(fast=fast)
        namespace = name and f"model-{digest(name, self._preprocessing, READER_VERSION)}"
        progress = "Running the model" if shown else None
        found = compute_missing({"values": namespace}, keys, run, progress=progress)
        values = found.array("values", lambda: [1], np.float32)
        values[~found.ok] = np.nan
        return values

    def _run(self, prepared: list[Any], fast: bool) -> np.ndarray:
        batches = [prepared[start : start + _BATCH] for start in range(0, len(prepared), _BATCH)]
        values = np.concatenate([self.network.run(batch, fast=fast) for batch in batches])
        if np.isnan(values).any() or np.isposinf(values).any():
            raise InputError("The model's outputs hold NaN. Check its weights and preprocessing.")
        return values.astype(np.float32)

    def _prepare(self, file: str) -> Any:
        image = self.open(file)
        return None if image is None else self.network.prepare(image)

    def _inspect(self, prepared: Any, again: Any) -> None:
        if _content(prepared) != _content(again):
            raise InputError("The transform is random. Pass the one that you evaluate with.")
        self.network.inspect(prepared)
        self._scores(self.network.run([prepared], fast=False))
        self._inspected = True

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """The last layer's outputs, or else the model's, one column per class of the data."""
        return self._ordered(values if self.network.layer is None else self.network.layer(values))

    def _logits(self, values: np.ndarray) -> np.ndarray:
        if self.network.layer is not None:
            return self._scores(values)
        self.output_scale = self.output_scale or OutputScale.judge(values)
        return self._ordered(self.output_scale.to_logits(values))

    def _ordered(self, values: np.ndarray) -> np.ndarray:
        """Columns in the data's order. One output is the second class's logit against the first."""
        if values.shape[1] == 1 and len(self.classes) == 2:
            values = np.hstack([np.zeros_like(values), values])
        if values.shape[1] != len(self.classes):
            raise InputError(
                f"The model has {values.shape[1]} outputs, but the data has {len(self.classes)} "
                "classes. Give a model trained on these classes, or leave out --model to audit "
                "the data alone."
            )
        return values[:, self.columns].astype(np.float64)


def _content(prepared: Any) -> str:
    if isinstance(prepared, Mapping):
        return digest(*map(_content, prepared.values()))
    return digest(np.asarray(prepared.cpu() if hasattr(prepared, "cpu") else prepared))


def _output_classes(
    carried: list[str] | None, given: Sequence[str] | None, classes: list[str]
) -> list[str]:
    """The data's name for each of the model's outputs."""
    if given is None and carried is None:
        raise InputError(
            "The model does not say which class each output is. Give them in its order with "
            f"--model-classes (model_classes= in Python); the data has {some(classes)}."
        )
    names = [str(name) for name in (carried or [] if given is None else given)]
    if set(names) != set(classes):  # allow for "Leaf Rust" against "leaf_rust"
        spelled = {_fold(name): name for name in classes}
        names = [spelled.get(_fold(name), name) for name in names]
    if sorted(names) == sorted(classes):
        return names
    extra, lacking = [n for n in names if n not in classes], [n for n in classes if n not in names]
    problems = [
        *([f"has {some(extra, 3)}, which the data lacks"] if extra else []),
        *([f"lacks {some(lacking, 3)}"] if lacking else []),
    ]
    raise InputError(
        f"The model {' and '.join(problems or ['names a class twice'])}. If only the names "
        "differ, give the data's names in the model's order with --model-classes; otherwise "
        "give a model trained on these classes."
    )


def _fold(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())
