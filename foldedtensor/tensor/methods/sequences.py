"""`map_sequences` and `reduce_sequences`, which run a model on each sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from ..._torch import never_compiled_alone, only_callees_compiled
from ...kernels import leave_graph_if_allowed
from ...layout.dims import Dim
from ...ops.align import require_within
from ...ops.sequences import Operand, call_on_groups
from ..carrier import Carrier, adopt, parts


@never_compiled_alone
def _operands(tensor: Carrier, dim: Dim, others: Sequence[Tensor]) -> list[Operand]:
    data, layout, traits = parts(tensor)
    number, leaf = layout.dim(dim), len(layout) - 1
    operands = [Operand(data, layout, number, traits.pad_value)]
    for at, other in enumerate(others):
        if not isinstance(other, Carrier):
            raise TypeError(
                f"others[{at}] is a {type(other).__name__}, but must be a FoldedTensor; "
                "with_data gives a plain tensor its layout"
            )
        values, own, traits = parts(other)
        level = require_within(own, layout)
        if level == leaf:
            # The operand may lack dims that lie between the sequences and the leaves.
            if len(own) < len(layout):
                values, own, _ = parts(other.align_as(tensor))  # type: ignore[attr-defined]
            operands.append(Operand(values, own, number, traits.pad_value))
        elif level == number:
            operands.append(Operand(values, own, len(own) - 1, 0, per_sequence=True))
        else:
            raise ValueError(
                f"others[{at}] has one row per item of {layout.label(level)}, but needs one per "
                f"leaf or per item of {layout.label(number)}; align_as repeats its rows"
            )
    return operands


class Sequences(Carrier):
    @only_callees_compiled
    def map_sequences(
        self,
        dim: Dim,
        function: Callable[..., Any],
        *others: Tensor,
        pad: bool = True,
        groups: int | str | None = None,
    ) -> Any:
        """Runs a function of padded rows on each item of `dim`, with little padding.

        Each item is one sequence, made of all the leaves inside it. The method calls
        `function(values, *others, mask)` once for each group of sequences of similar length.
        `values` is a plain tensor of shape (n, width, *features), padded on the right with this
        tensor's pad value. `mask` has shape (n, width) and is true at each leaf. Every row has at
        least one leaf. The function returns a tensor of shape (n, width, *new features), or a tuple
        or dict of such tensors. The results come back in this tensor's layout.

        `others` are folded tensors with one row for each leaf, or one for each sequence.
        `pad=False` groups only sequences of equal length, for a function that ignores the mask.
        `groups` fixes the number of calls. By default, the method chooses that number by weighing
        padding against the cost of a call. In a run with several ranks, the default is instead the
        same number on all of them, and `groups="any"` lets each rank choose its own.

        >>> x = as_folded_tensor([[1, 2, 3], [], [4]], full_names=("doc", "word"))
        >>> x.map_sequences("doc", lambda values, mask: values.cumsum(1)).to_nested_lists()
        [[1, 3, 6], [], [4]]
        """
        leave_graph_if_allowed()
        return call_on_groups(function, _operands(self, dim, others), pad, groups, False, adopt)

    @only_callees_compiled
    def reduce_sequences(
        self,
        dim: Dim,
        function: Callable[..., Any],
        *others: Tensor,
        pad: bool = True,
        groups: int | str | None = None,
    ) -> Any:
        """Runs a function that reduces each item of `dim` to one row, with little padding.

        The arguments are those of `map_sequences`, but the function returns the shape (n,
        *features). The result is laid out as by `pool(dim)`, with 0 for an empty sequence.

        >>> x = as_folded_tensor([[1, 2, 3], [], [4]], full_names=("doc", "word"))
        >>> x.reduce_sequences("doc", lambda values, mask: (values * mask).sum(1))
        FoldedTensor([6, 0, 4])
        """
        leave_graph_if_allowed()
        return call_on_groups(function, _operands(self, dim, others), pad, groups, True, adopt)
