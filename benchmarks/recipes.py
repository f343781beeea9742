"""From the ways to compute an operation to contenders that can be compared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import awkward as ak
import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from foldedtensor import FoldedTensor

from .harness import COPY, OURS, Contender, Contenders, copying
from .inputs import INPUTS, Input

Recipe = Callable[[Any], Any]
Case = tuple[str, str, Callable[[], Contenders | None]]


@dataclass
class Recipes:
    """Each peer takes and gives tensors in the layout that it is listed under.

    Where our input is flat, a peer gets its own layout for free. Where it is padded, the flat
    peers gather from it and pad their result, by ready-made indices.
    """

    ours: Recipe
    padded: dict[str, Recipe] = field(default_factory=dict)
    flat: dict[str, Recipe] = field(default_factory=dict)
    awkward: Recipe | None = None
    """It has no gradients, so it runs on the inputs without one."""
    operand: Tensor | None = None
    """One row per row, which the peers take in place of the leaves."""


def on_each_input(operations: dict[str, Callable[[Input], Any]]) -> Iterator[Case]:
    """An operation gives `Recipes` or contenders, or None for an input that it does not suit."""

    def contenders(operation: Callable[[Input], Any], make: Callable[[], Input]) -> Any:
        found = operation(given := make())
        return _contenders(given, found) if isinstance(found, Recipes) else found

    for name, operation in operations.items():
        for label, make in INPUTS.items():
            yield name, label, lambda operation=operation, make=make: contenders(operation, make)


def with_backward(recipe: Recipe, operand: Tensor, grad: Tensor | None) -> Recipe:
    """Calls the recipe on the operand, or on what `as_leaf` has prepared in its place."""
    own = operand, None if grad is None else get_gradient_edge(operand)

    def run(prepared: Any) -> tuple[Tensor, ...]:
        given, edge = prepared or own
        output = recipe(given)
        if isinstance(output, FoldedTensor):
            output = output.as_tensor()
        return (output,) if grad is None else (output, *torch.autograd.grad(output, [edge], grad))

    return run


def as_leaf(given: Input) -> tuple[FoldedTensor, Any]:
    """Like the output of a layer, it has no view between itself and its gradient."""
    folded = given.fold(given.data.detach()).requires_grad_(given.has_gradient)
    return folded, get_gradient_edge(folded) if given.has_gradient else None


def _contenders(given: Input, recipes: Recipes) -> Contenders:
    is_of_rows = recipes.operand is not None
    flat, padded = (recipes.operand,) * 2 if is_of_rows else (given.flat, given.padded)
    for tensor in (flat, padded):
        tensor.requires_grad_(given.has_gradient)
    own = padded if given.is_padded else flat

    edge = get_gradient_edge(flat) if given.has_gradient else None

    def fold() -> tuple[FoldedTensor, Any]:
        return (given.fold(given.data.detach()), edge) if is_of_rows else as_leaf(given)

    output = recipes.ours(fold()[0])
    mask = positions = flat_grad = padded_grad = None
    if isinstance(output, FoldedTensor) and output.full_names[-1] == "leaf":
        mask = output.refold(-2, -1).mask
        positions = mask.flatten().nonzero()[:, 0]
    if output.requires_grad:
        leaves = output if mask is None else output.refold(-1)
        flat_grad = padded_grad = torch.randn(leaves.shape, dtype=leaves.dtype)
        if mask is not None:
            padded_grad = leaves.with_data(flat_grad).refold(-2, -1).as_tensor()
    is_reduction = mask is None and output.shape[:1] == (given.rows,)
    compares_gradients = given.dtype is not torch.bfloat16  # Its values tie.

    def contender(recipe: Recipe, is_padded: bool, **options: Any) -> Contender:
        def result(outputs: tuple[Tensor, ...]) -> list[Tensor]:
            found = [outputs[0][mask] if is_padded and mask is not None else outputs[0]]
            if is_reduction:  # Peers are spared the empty rows.
                found[0] = found[0][given.lengths > 0]
            if compares_gradients and len(outputs) > 1:
                found.append(outputs[1][given.mask] if is_padded and not is_of_rows else outputs[1])
            return [tensor.detach().nan_to_num() for tensor in found]

        operand, grad = (padded, padded_grad) if is_padded else (flat, flat_grad)
        return Contender(with_backward(recipe, operand, grad), result=result, **options)

    def through_flat(recipe: Recipe) -> Recipe:
        def run(x: Tensor) -> Tensor:
            rows = recipe(x if is_of_rows else x.flatten(0, 1).index_select(0, given.positions))
            if mask is None:
                return rows
            cells = rows.new_zeros(mask.numel(), *rows.shape[1:]).index_put_((positions,), rows)
            return cells.unflatten(0, mask.shape)

        return run if given.is_padded else recipe

    found = {OURS: contender(recipes.ours, given.is_padded, prepare=fold)}
    found |= {name: contender(recipe, True) for name, recipe in recipes.padded.items()}
    for name, recipe in recipes.flat.items():
        found[name] = contender(through_flat(recipe), given.is_padded)
    if recipes.awkward and not given.has_gradient and not given.is_padded:
        array = given.awkward()
        found["Awkward"] = Contender(
            lambda _: recipes.awkward(array),
            result=lambda rows: [torch.tensor(ak.to_numpy(ak.flatten(rows, axis=None)))],
        )
    # A copy reads and writes its bytes, and so does each direction of an operation.
    return found | {COPY: copying((own.nbytes + output.nbytes) // (2 - output.requires_grad))}
