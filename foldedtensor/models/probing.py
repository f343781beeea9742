"""What `TextEncoder` and `Pack` share to find out how a transformers model behaves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[torch.device]:
    """Calls of the model inside the block repeat exactly, and leave no trace on its training."""
    device = next(model.parameters()).device
    modes = [(module, module.training) for module in model.modules()]
    others = [] if device.type == "cpu" else [device]
    # A weight that starts at 0 hides how its layer will mix tokens once it is trained.
    blank = [
        weight.data
        for name, weight in model.named_parameters()
        if type(weight.data) is Tensor
        and weight.is_floating_point()
        and not name.endswith("bias")
        and not weight.any()
    ]
    # torch can be told to multiply float32 with fewer digits, which would hide a faint leak.
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    coarse = [(x, x.fp32_precision) for x in backends if x.fp32_precision in ("tf32", "bf16")]
    try:
        model.eval()
        for backend, _ in coarse:
            backend.fp32_precision = "ieee"
        with (
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            torch.random.fork_rng(others, device_type=device.type),
        ):
            generator = torch.Generator(device).manual_seed(0)
            for weight in blank:
                weight.copy_(torch.randn(weight.shape, generator=generator, device=device) * 0.05)
            yield device
    finally:
        for backend, precision in coarse:
            backend.fp32_precision = precision
        for weight in blank:
            weight.zero_()
        for module, training in modes:
            module.training = training


def difference(found: Tensor, expected: Tensor) -> float:
    """The largest difference, relative to the largest value; infinite if a NaN is among them."""
    found, expected = found.float(), expected.float()
    # Some models rule out a class with an infinite or a huge negative score.
    counts = ~((expected < -1e4) & (found < -1e4))
    gap = (found - expected).where(counts, 0).abs().max()
    scale = expected.where(counts, 0).abs().max()
    return (gap / scale.clamp(min=1e-30)).nan_to_num(torch.inf, torch.inf).item()


class Tolerances(NamedTuple):
    """How far rounding alone may move a sequence's results."""

    same_work: float
    """For when other tokens only change places. The same work rounds alike in any dtype."""
    same_shape: float
    """For when other tokens change, which gives experts other numbers of tokens."""
    any_shape: float


def tolerances(model: nn.Module) -> Tolerances:
    finest = torch.finfo(torch.float32).eps
    dtypes = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    error = max(torch.finfo(dtype).eps for dtype in dtypes)
    if error <= finest:
        return Tolerances(16 * finest, 16 * finest, 256 * finest)
    has_experts = any("expert" in name for name, _ in model.named_modules())
    return Tolerances(16 * finest, error if has_experts else 16 * finest, 8 * error)


def text_config(model: nn.Module) -> Any:
    config = getattr(model, "config", None)
    if not hasattr(config, "get_text_config"):
        raise TypeError(
            f"a model of transformers is expected, not a {type(model).__name__}; pass the model "
            "before it is wrapped, as by DistributedDataParallel"
        )
    return config.get_text_config()  # type: ignore[union-attr]


def ordinary_ids(model: nn.Module, count: int, special: Any = ()) -> list[int]:
    """Ids for a probe, all different if the vocabulary allows, and none with a role of its own."""
    config = text_config(model)
    taken = set(special)
    for name, value in config.to_dict().items():
        if name.endswith(("token_id", "token_index", "_index", "_idx")):
            taken.update(value if isinstance(value, list) else [value])
    size = getattr(config, "vocab_size", None) or 100
    # Vocabularies tend to keep their first and last ids for special tokens.
    free = [at for at in range(size // 8, min(size, size // 8 + 4 * count)) if at not in taken]
    return [free[at % len(free)] for at in range(count)]


def rescaling_length(config: Any) -> int | None:
    """The length past which one sequence changes the rotary positions of all the others."""
    rope = getattr(config, "rope_parameters", None) or {}
    lengths = []
    for options in (rope, *[value for value in rope.values() if isinstance(value, dict)]):
        if options.get("rope_type") == "longrope":
            lengths.append(options["original_max_position_embeddings"])
        elif options.get("rope_type") == "dynamic":
            lengths.append(config.max_position_embeddings)
    return min(lengths, default=None)


def require_dense_attention(config: Any) -> None:
    if getattr(config, "attention_type", None) == "block_sparse":
        raise ValueError(
            "block-sparse attention depends on the padding, and this model turns it off for good "
            'at its first short input; load the model with attention_type="original_full"'
        )
