"""What `TextEncoder` and `Pack` share to find out how a transformers model behaves."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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
    try:
        model.eval()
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
        for weight in blank:
            weight.zero_()
        for module, training in modes:
            module.training = training


def rounding(model: nn.Module) -> float:
    """The relative error of one of the model's multiplications."""
    dtypes = {weight.dtype for weight in model.parameters() if weight.is_floating_point()}
    coarsest = max(torch.finfo(dtype).eps for dtype in dtypes)
    # A model can be told to multiply its float32 with fewer digits.
    backends = torch.backends.cuda, torch.backends.mkldnn
    if any(backend.matmul.fp32_precision in ("tf32", "bf16") for backend in backends):
        return max(coarsest, torch.finfo(torch.bfloat16).eps)
    return coarsest


def difference(found: Tensor, expected: Tensor) -> float:
    """The largest difference, relative to the largest value; infinite if a NaN is among them."""
    found, expected = found.float(), expected.float()
    # Some models rule out a class with an infinite or a huge negative score.
    counts = ~((expected < -1e4) & (found < -1e4))
    gap = (found - expected).where(counts, 0).abs().max()
    scale = expected.where(counts, 0).abs().max()
    return (gap / scale.clamp(min=1e-30)).nan_to_num(torch.inf, torch.inf).item()


def tolerances(model: nn.Module) -> tuple[float, float]:
    """How far rounding alone may move a result: on inputs of one shape, and of different shapes."""
    error = max(rounding(model), torch.finfo(torch.float32).eps)
    return (16 * error, 256 * error) if error < 1e-4 else (error, 8 * error)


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
