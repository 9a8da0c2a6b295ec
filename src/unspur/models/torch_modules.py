"""Copying and loading torch modules, as models in the wild need it done."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _Detaching(TorchFunctionMode):
    """Lets `copy.deepcopy` take computed tensors that a module has kept, as `weight_norm` does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def fresh_copy(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode that remembers nothing computed from its weights."""
    with _Detaching(), torch.no_grad():  # TorchScript copies its parameters by computing them
        twin = copy.deepcopy(module)
    twin.train()  # TinyViT, LeViT and others drop their cached attention biases only here
    twin.eval()
    return twin


def load_tensors(module: nn.Module, tensors: Mapping[str, Any]) -> None:
    """Replace some or all entries of the state dict. Raises `RuntimeError` for any that misfit."""
    state = module.state_dict()  # it carries the layers' versions, which MNASNet insists on
    state.update({name: torch.as_tensor(value) for name, value in tensors.items()})
    module.load_state_dict(state)


def is_compiled(module: nn.Module) -> bool:
    """Whether it is TorchScript or from torch.export, so that no layer can be watched."""
    if isinstance(module, torch.fx.GraphModule):  # torch.export's call operators, not layers
        return any(str(node.target).startswith("aten.") for node in module.graph.nodes)
    return isinstance(module, torch.jit.ScriptModule)
