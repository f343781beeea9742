"""Offsets and indices for the device that needs them."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

for_training = partial(torch._C._InferenceMode, False)
"""The context for making a tensor to cache: one made in inference mode could not train later."""


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Does not wait where that is safe, which torch promises only from the host to CUDA."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")


def as_torch(values: Any) -> torch.Tensor:
    """A tensor stays where it is, and a list goes to the CPU, whatever the default device is."""
    return values if isinstance(values, torch.Tensor) else torch.as_tensor(values, device="cpu")
