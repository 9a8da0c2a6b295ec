"""The parts of repairs as PyTorch modules, which run without unspur."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unspur.models.module import scores_of
from unspur.models.one_label import OneLabel
from unspur.models.output_scale import OutputScale
from unspur.models.torch_modules import fresh_copy


class WithEncoder(nn.Module):
    """``encoder(pixels) @ weight.T + bias + own(second) @ kept``, as logits.

    ``own`` gives the logits of the user's model from the second input, and ``kept`` (k, k) is
    their part in the repair. Both are None where the repair has no use for them.
    """

    def __init__(
        self, encoder: nn.Module, weight: np.ndarray, bias: np.ndarray, kept: np.ndarray | None
    ):
        super().__init__()
        self.encoder = encoder
        self.own: nn.Module | None = None
        self.weight = _parameter(weight)
        self.bias = _parameter(bias)
        self.kept = None if kept is None else _parameter(kept)

    def forward(self, pixels: Tensor, second: Tensor | None = None) -> Tensor:
        logits = nn.functional.linear(self.encoder(pixels), self.weight, self.bias)
        if self.own is None:
            return logits
        if second is None:
            raise TypeError("This repair adds to your model: pass its input or logits second.")
        return logits + self.own(second) @ self.kept


class WithHead(nn.Module):
    """``head(concepts(pixels))``: a bottleneck, from pixels to logits."""

    def __init__(self, concepts: nn.Module, head: Callable[[Tensor], Tensor]):
        super().__init__()
        self.concepts = concepts
        self.head = head

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.concepts(pixels))


class Scores(nn.Module):
    """A classifier as a plain function from one tensor, passed as ``keyword``, to its scores."""

    def __init__(self, module: nn.Module, keyword: str | None):
        super().__init__()
        self.module = module
        self.keyword = keyword

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.module(**{self.keyword: pixels}) if self.keyword else self.module(pixels)
        return scores_of(output).reshape(pixels.shape[0], -1)


class AsLogits(nn.Module):
    """A model's scores as logits in the data's order, as `OutputScale.to_logits` gives them."""

    def __init__(self, scale: OutputScale, columns: list[int], label: OneLabel | None = None):
        super().__init__()
        self.scale = scale
        self.columns = columns
        self.label = label

    def forward(self, scores: Tensor) -> Tensor:
        if self.label is not None:
            own = scores[:, self.label.index : self.label.index + 1]
            scores = own - _rivals(scores, self.label, self.scale)
        return self._logits(scores)[:, self.columns]

    def of_array(self, scores: np.ndarray) -> np.ndarray:
        return self(torch.tensor(scores, dtype=torch.float64)).numpy()

    def _logits(self, scores: Tensor) -> Tensor:
        scale = self.scale
        is_single = scores.shape[1] == 1
        if scale.form == "probabilities":
            shares = scores / scale.unit
            if is_single:
                shares = torch.cat([1 - shares, shares], dim=1)
            return torch.where(shares > 0, shares, scale.floor).log()
        if scale.form == "sigmoids":
            logits = scores.clamp(min=scale.floor).log() - (1 - scores).clamp(min=2**-25).log()
        else:
            logits = torch.where(scores < -scale.bound, scale.floor, scores)
            logits = torch.where(logits > scale.bound, scale.ceiling, logits)
        return torch.cat([0 * logits, logits], dim=1) if is_single else logits


class AmongOutputs(nn.Module):
    """A model's scores, with one label's replaced by the answer of a two-class ``repair``.

    ``scores`` gives them from the second input. ``repair`` takes the pixels and those scores.
    """

    def __init__(self, repair: nn.Module, scores: nn.Module, label: OneLabel, scale: OutputScale):
        super().__init__()
        self.repair = repair
        self.scores = scores
        self.label = label
        self.scale = scale

    def forward(self, pixels: Tensor, second: Tensor) -> Tensor:
        scores = self.scores(second)
        pair = self.repair(pixels, scores)
        log_odds = pair[:, 1:] - pair[:, :1]
        new = log_odds + _rivals(scores, self.label, self.scale)
        if self.scale.form != "logits":
            new = new.sigmoid() * self.scale.unit
        index = self.label.index
        return torch.cat([scores[:, :index], new, scores[:, index + 1 :]], dim=1)


def _rivals(scores: Tensor, label: OneLabel, scale: OutputScale) -> Tensor | float:
    """What a label's logit exceeds its log odds by: under a softmax, the log-sum of the others."""
    if not label.softmax or scale.form != "logits":
        return 0.0
    others = torch.cat([scores[:, : label.index], scores[:, label.index + 1 :]], dim=1)
    return others.logsumexp(dim=1, keepdim=True)


class Decided(nn.Module):
    """Logits moved by ``shift`` (k,), so that the largest is the prediction at a threshold."""

    def __init__(self, module: nn.Module, shift: np.ndarray):
        super().__init__()
        self.module = module
        self.shift = _parameter(shift).requires_grad_(False)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.module(*inputs) + self.shift


class WithInputs(NamedTuple):
    module: nn.Module
    inputs: Tensor


def with_inputs(
    module: nn.Module, prepare: Callable[[Any], Any], pictures: list[Any]
) -> WithInputs | None:
    """The user's module as a function of one tensor, and that tensor for ``pictures``.

    None if the module takes several.
    """
    prepared = [prepare(picture) for picture in pictures]
    keyword = None
    if isinstance(prepared[0], Mapping):
        if len(prepared[0]) > 1:
            return None
        (keyword,) = prepared[0]
        prepared = [one[keyword] for one in prepared]
    batch = torch.stack([torch.as_tensor(one) for one in prepared])
    return WithInputs(Scores(fresh_copy(module).cpu(), keyword), batch)


def _parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array, dtype=torch.float32))
