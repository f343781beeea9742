"""Offsets and indices for the device that needs them."""

from __future__ import annotations

from functools import partial

import torch

for_training = partial(torch._C._InferenceMode, False)
"""The context for making a tensor to cache: one made in inference mode could not train later."""


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Does not wait where that is safe, which torch promises only from the host to CUDA."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")
