"""`export`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..tensor.carrier import Carrier, parts
from .plain import Folding, to_tensors


class _OnPlainTensors(nn.Module):
    def __init__(self, model: nn.Module, batch: Mapping[Any, Any]):
        super().__init__()
        self.model, self.folding = model, Folding(batch)
        self.kind: Any = type(batch)

    def forward(self, tensors: dict[str, Tensor]) -> Any:
        return _plain(self.model(self.kind(self.folding.fold(tensors))))


def _plain(result: Any) -> Any:
    if isinstance(result, Carrier):
        return parts(result)[0]
    if isinstance(result, dict):
        return {key: _plain(value) for key, value in result.items()}
    return tuple([_plain(x) for x in result]) if isinstance(result, tuple | list) else result


def export(model: nn.Module, batch: Mapping[Any, Any]) -> torch.export.ExportedProgram:
    """Exports `model(batch)` as a `torch.export` program that takes `batch.to_tensors()`.

    That dict is the program's one argument. It includes the lengths, so the program serves any
    batch of the same collator, also as ONNX. Folded results come back as plain tensors in their
    layout, where each padded axis is at least 2 wide.

    The model must compile as a full graph, and each dim of this batch needs at least two items.
    Call `model.eval()` first to leave out dropout.
    """
    if not isinstance(batch, Mapping):
        raise TypeError(f"export takes a Batch, not a {type(batch).__name__}; write Batch(x=x)")
    module, tensors = _OnPlainTensors(model, batch), to_tensors(batch)
    shapes: dict[str, Any] = {}
    for key, tensor in tensors.items():
        if key not in module.folding.uneven_keys():
            shapes[key] = dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO)
        elif len(tensor) < 2:
            raise ValueError(
                f"{key!r} has {len(tensor)} rows in this batch, which torch would take for its "
                "fixed size; export with a batch in which each dim has at least two items"
            )
        else:
            shapes[key] = {0: torch.export.Dim.DYNAMIC}
    # A tensor that stood under two keys would be taken for one input.
    inputs = {key: tensor.detach().clone() for key, tensor in tensors.items()}
    return torch.export.export(module, (inputs,), dynamic_shapes=(shapes,), strict=True)
