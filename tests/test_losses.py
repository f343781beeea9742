"""A loss that averages or sums counts leaves only."""

import math

import pytest
import torch
from hypothesis import assume, given
from torch.nn import functional as nnf

from foldedtensor import as_folded_tensor as F
from foldedtensor import fold_collate

from . import reference as ref

NAMES = ("doc", "word")
# `a`, `b` and `c` have three features in (0, 1); `sign` and `label` have one value for each leaf.
LOSSES = """
mse_loss(a, b; l1_loss(a, b; huber_loss(a, b; smooth_l1_loss(a, b; poisson_nll_loss(a, b
binary_cross_entropy(a, b, c; binary_cross_entropy_with_logits(a, b, pos_weight=weight
kl_div(a, b; soft_margin_loss(a, b; hinge_embedding_loss(a[..., 0], sign
margin_ranking_loss(a[..., 0], b[..., 0], sign; gaussian_nll_loss(a, b, c
gaussian_nll_loss(a, b, c[..., 0]; triplet_margin_loss(a, b, c
triplet_margin_with_distance_loss(a, b, c; cosine_embedding_loss(a, b, sign
multilabel_soft_margin_loss(a, b, weight; multilabel_margin_loss(a, (b * 3).long()
cross_entropy(plain(a).movedim(-1, 1), label, weight; nll_loss(plain(a).movedim(-1, 1), label
triplet_margin_loss(a, b, weight.expand(*[1] * (a.ndim - 1), 3)
multi_margin_loss(plain(a).movedim(-1, 1), label; mse_loss(plain(a), b; mse_loss(a, plain(b)
"""


def operands(x, fold):
    a, b, c = torch.rand(
        3, x.lengths.leaves, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    leaves = {
        "a": a.requires_grad_(),
        "b": b,
        "c": c,
        "sign": (b[:, 0] - 0.5).sign(),
        "label": c.argmax(1),
    }
    helpers = {
        "weight": torch.tensor([1.0, 2, 3]).double(),
        "plain": lambda t: t.as_subclass(torch.Tensor),
    }
    return a, {name: fold(values) for name, values in leaves.items()} | helpers


@pytest.mark.filterwarnings("ignore:reduction")
@given(case=ref.cases())
def test_each_loss_equals_that_of_the_leaves(backend, case):
    x = case.tensor()
    assume(x.lengths.leaves)

    def fold(leaves):
        pad = math.nan if leaves.is_floating_point() else 0
        return x.refold(-1).with_data(leaves).refold(x.data_dims, pad_value=pad)

    for start in [part.strip() for line in LOSSES.split("\n") if line for part in line.split(";")]:
        for reduction in ("mean", "sum"):
            results = []
            for a, names in (operands(x, fold), operands(x, lambda leaves: leaves)):
                loss = eval(f"nnf.{start}, reduction={reduction!r})", {"nnf": nnf}, names)
                results.append([loss, *torch.autograd.grad(loss, a)])
            torch.testing.assert_close(*results, msg=start)


def test_the_mean_of_squares():
    y = F([[1.0, 1.0, 1.0, 1.0], [1.0]], full_names=NAMES)
    assert nnf.mse_loss(y, y * 0) == torch.nn.MSELoss()(y, y * 0) == 1
    assert nnf.mse_loss(y, y * 0, reduction="none").to_nested_lists() == y.to_nested_lists()
    fixed = y.refold("word", pad_to={"word": 8})
    assert nnf.mse_loss(fixed, fixed * 0) == 1
    assert torch.compile(lambda y: nnf.mse_loss(y, y * 0), fullgraph=True, backend="eager")(y) == 1
    with pytest.warns(UserWarning, match="broadcasting"):
        assert nnf.mse_loss(y, torch.zeros(3, 2, 4)) == 1


def test_a_divergence_for_each_sample():
    p = F([[0.5, 0.5], [1.0]], full_names=NAMES).refold(pad_value=0.5)
    assert nnf.kl_div(p * 0, p, reduction="batchmean").item() == pytest.approx(math.log(0.5) / 2)


def test_padding_is_no_class():
    scores, target = F([[0.0, 0.0, 0.0], [1.0, 1.0]], full_names=NAMES), torch.tensor([2, 0])
    left = scores.refold(padding_side="left")
    twice = torch.stack([scores] * 2, -1)[:, :, [0, 1]], target[:, None].expand(2, 2)
    for operands in ((scores, target), twice, (left, left.softmax("word") + 0)):
        assert nnf.cross_entropy(*operands).item() == pytest.approx(math.log(6) / 2)
    for wrong in (
        lambda: nnf.cross_entropy(left, target),
        lambda: nnf.cross_entropy(scores, target, label_smoothing=0.1),
        lambda: nnf.multi_margin_loss(scores, target),
        lambda: nnf.multilabel_soft_margin_loss(scores, scores),
    ):
        with pytest.raises(ValueError, match="padding"):
            wrong()


def test_labels_pad_with_what_losses_skip():
    def padded(rows, fields=None, key="labels"):
        return fold_collate(fields)([{key: row} for row in rows])[key].tolist()[1][1]

    assert padded([[1, 2], [3]]) == padded([[1, 2], [3]], {"labels": NAMES}) == -100
    assert padded([[1, 2], [3]], {"labels": {"full_names": NAMES, "pad_value": 0}}) == 0
    assert padded([[1, 2], [3]], {"labels": {"full_names": NAMES, "dtype": torch.uint8}}) == 0
    assert padded([[0.5, 2], [3]]) == padded([[1, 2], [3]], key="ids") == 0


KEEPS_ITS_PAD = """
y.masked_fill(y == 2, 7); torch.where(y > 1, y, 0); y - 1; 1 + y; (y * 0).with_data(y * 0) + y
y.clamp(min=0); y.pool("word", "first"); y.pool("word", "max"); y.amin("piece"); y.max("piece")[0]
torch.stack([y, y], -1).gather(1, y[:, None] * 0)[:, 0]; y.int() - 1
torch.where(y < 0, (y + 1).refold(pad_value=1), y); torch.stack([y, y], -1).amax(-1)
y.pool_spans(spans, over="word", mode="last")
"""


@pytest.mark.parametrize(
    "expression", [x.strip() for line in KEEPS_ITS_PAD.split("\n") if line for x in line.split(";")]
)
def test_integers_keep_their_pad_value(expression):
    y = F([[[1], [2]], [[3]]], ("piece",), ("doc", "word", "piece"), pad_value=-100)
    spans = F([[(0, 1), (0, 2)], [(0, 1)]], full_names=("doc", "span"))
    result = eval(expression, {"torch": torch, "y": y, "spans": spans})
    assert result.refold(0, -1).tolist()[1][1] == -100
    if result.ndim == 2:
        assert result.tolist()[1][1] == -100


def test_other_results_pad_with_zero():
    y = F([[1, 2], [3]], full_names=NAMES, pad_value=-100)
    for result in (y / 2, y > 0, y.to(torch.uint8) + 1, y.cumsum("word")):
        assert result.refold("word").refold("doc", "word")[1, 1] == 0


@given(case=ref.cases())
def test_refold_gives_the_same_tensor_from_any_layout(backend, case):
    for x in (case.tensor(torch.int64) + 1, case.tensor() + 1):
        direct, by_way_of_flat = x.refold(x.data_dims), x.refold(-1).refold(x.data_dims)
        assert direct.tolist() == by_way_of_flat.tolist()


def test_the_innermost_dim_alone_has_no_padding():
    assert F([[1, 2], [3]]).refold(1, pad_to={1: 5}).refold(-1).tolist() == [1, 2, 3]
