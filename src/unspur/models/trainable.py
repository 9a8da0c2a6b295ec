"""A copy of the user's torch model to train."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from unspur.models.module import ModuleNetwork


@dataclass(frozen=True)
class Trainable:
    """Train ``module``, then give its ``state_dict()`` to `Model.with_weights`.

    The module is on this machine's device, in evaluation mode, with every parameter trainable.
    """

    network: ModuleNetwork
    prepare: Callable[[Any], Any]  # one picture as an input of `logits`; any thread may call it
    to_logits: Callable[[Tensor], Tensor]  # from the network's scores to the data's classes

    @property
    def module(self) -> nn.Module:
        return self.network.module

    def logits(self, prepared: Sequence[Any] | Tensor) -> Tensor:
        """(n, k) differentiable logits in the data's class order.

        ``prepared`` is a list from ``prepare``, or the tensor that ``stack`` makes of one.
        """
        return self.to_logits(self.network.before_softmax(prepared))

    def stack(self, prepared: Sequence[Any]) -> Tensor:
        """(n, c, h, w) normalised pixels on the module's device."""
        return self.network.pixels(prepared)
