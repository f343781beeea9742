"""Copies of offsets and indices to the device that needs them."""

from __future__ import annotations

import torch


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Does not wait where that is safe, which torch promises only from the host to CUDA."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")
