"""Every function in the dispatch table, called in many ways.

A result that stays folded must keep each leaf in its place: changing one leaf of the input changes
no other leaf of the result, and changing the padding changes none.
"""

import warnings

import pytest
import torch
from torch.nn import functional as nnf

from foldedtensor import FoldedTensor
from foldedtensor.tensor.dispatch import table

pytestmark = pytest.mark.slow

# Every axis has size 3, so that a matching shape proves nothing.
LENGTHS, CHANGED = [[3], [3, 1, 2]], (0, 1)
CALLS = """
x; x, y; x, y, y; x, 0.5; x, 2; x, 1, 2; x, 0.5, 0.7; x, y, 0.5; x, m; x, m, 0.5; m, x, y; x, m, y
x, 0; x, 1; x, -1; x, 0, 1; x, 2, 3; x, 1, 0; x, 1, 1; x, 2, 2; x, 3, 2; x, 3, 1; x, 3, 0; x, [1]
x, [2]; x, (3,); x, (3, 3); x, (1, 1); x, (0, 0, 1, -1); x, (3, 3, 3); x, (1, 1, 2); x, (3, 3, 1, 3)
x, (1, 0, 2); x, (0, 1, 2); x, 2, (1, 3); x, 1, (1, 3); x, 2, 0, 2; x, 1, 0, 3; x, [1, 2], 2
x, w; x, v; x, w, v; x, y, u; x, v, v; x, 1, v, v; x, (v > 0.5,); x, (m,), v[0]; x, torch.float64
x, 2, k; x, 1, k; x, 0, k; x, 2, k, 0.5; x, 1, k, 0.5; x, 2, i; x, 1, i; x, 2, i, y; x, 1, i, y
x, i, 2; x, i, 1; w, i; x, k; x, y, 2; x, y, 1; x, y, s; i, w; i, w, k; k, w, i; [x, y]; [x, y], 2
[x, y], 1; [x, y], 0; 2, x; x, dim=2; x, dim=1; x, dim=0; x, (..., 0); x, (..., 0), 0.5
x, y, reduction="none"; x, y, y, reduction="none"; x, y, s, reduction="none"; x, s, reduction="none"
x, (3, 3, 3), (1, 3, 9); x, (3, 3, 1, 3), 2; x[..., :2].clone()
x[..., :1], -1; x[..., :1], (3, 3, 3)
x[..., :1], y; x[..., None], 2, 3; x[..., 0]; "abc,abc->ab", x, y; x, k[:1]; x[:, 0], y[:, 0]
x, v, v, None, None, False, 0.1, 1e-5, False; x, 3, 1, 0; x, v[:1]
x, 11
"""
SEPARATE = {
    "pin_memory": "it needs an accelerator",
    "cuda": "it needs an accelerator",
    "xpu": "it needs an accelerator",
    "multi_head_attention_forward": "test_protocols.py",
    "gru": "test_protocols.py",
    "lstm": "test_protocols.py",
    "rnn_relu": "test_protocols.py",
    "rnn_tanh": "test_protocols.py",
    "scaled_dot_product_attention": "it mixes the leaves of a row by design; test_protocols.py",
    "embedding_bag": "its result follows its offsets; test_dispatch.py",
}
NAMES = {name for names, _ in table._NAMED_RULES for name in names.split()} - set(SEPARATE)
# In place they are assignments, like `x[...] = x.cumsum(0)`, which may write any value to a leaf.
WRITES_ANYWHERE = ("cumprod", "cumsum", "scatter", "scatter_add")
FUNCTIONS = {
    name: [
        function
        for spelling in (name, name + "_")[: 1 if name in WRITES_ANYWHERE else 2]
        for space in (torch, torch.Tensor, nnf)
        if (function := getattr(space, spelling, None)) in table.RULES
    ]
    for name in sorted(NAMES)
} | {
    f"{function.__name__}": [function]
    for space in (torch.special, torch.linalg)
    for function in vars(space).values()
    if callable(function) and function in table.RULES
}
CODE = [
    compile(f"f({part})", part.strip(), "eval")
    for line in CALLS.split("\n")
    if line
    for part in line.split(";")
]


def variants(flat):
    """The operands: as they are, with one leaf changed, and with other padding."""
    generator = torch.Generator().manual_seed(0)
    values, other = torch.rand(2, 3, 3, 3, generator=generator) * 0.9 + 0.05
    x = FoldedTensor(values, LENGTHS)
    changed, repadded = values.clone(), values.where(x.mask[..., None], other.flip(0))
    changed[CHANGED] = 1 - changed[CHANGED]
    tensors = [x.with_data(t) for t in (values, changed, repadded, other)]
    return [t.refold(-1) if flat else t for t in tensors]


def call(code, function, x, y, dtype):
    def cast(t):
        return (t * 9 + 1).long() if dtype is torch.int64 else t.to(dtype, copy=True)

    w = torch.linspace(0.1, 0.9, 9).view(3, 3)
    names = {"f": function, "x": cast(x), "y": cast(y), "m": y > 0.5, "i": (x * 3).long()}
    names |= {"s": (y[..., 0] * 3).long(), "k": torch.tensor([2, 0, 1]), "torch": torch}
    torch.manual_seed(0)
    result = eval(code, names | {"w": w, "v": w[0].clone(), "u": w.expand(3, 3, 3)})
    return list(result) if isinstance(result, tuple | list) else [result]


def leaves(tensor):
    tensor = tensor.refold(-1).as_tensor()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_folded_result_keeps_each_leaf_in_its_place(name):
    warnings.simplefilter("ignore")
    is_random = name in ("empty_like", "poisson", "rrelu")
    ran = 0
    for dtype, flat in [
        (torch.float32, False),
        (torch.int64, False),
        (torch.complex64, False),
        (torch.float32, True),
    ]:
        *inputs, other = variants(flat)
        for function in FUNCTIONS[name] if not ran or flat else ():
            for code in CODE:
                try:
                    first = call(code, function, inputs[0], other, dtype)
                except Exception:
                    continue  # The function does not take these arguments.
                ran += first[0] is not NotImplemented
                if is_random or not any(isinstance(x, FoldedTensor) for x in first):
                    continue
                results = [call(code, function, x, other, dtype) for x in inputs[1:]]
                for same, changed, repadded in zip(first, *results, strict=True):
                    # Without a number of classes, `one_hot` takes it from the largest value.
                    if isinstance(same, FoldedTensor) and (name != "one_hot" or 11 in same.shape):
                        assert same.lengths == LENGTHS, code.co_filename
                        options = {"equal_nan": True, "msg": f"{function}({code.co_filename})"}
                        torch.testing.assert_close(leaves(repadded), leaves(same), **options)
                        others = [0, 2, 3, 4, 5]
                        torch.testing.assert_close(
                            leaves(changed)[others], leaves(same)[others], **options
                        )
    assert ran
