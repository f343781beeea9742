import pytest
import torch
from torch import nn
from torch.nn import functional as nnf

from foldedtensor import FoldedTensor
from foldedtensor import as_folded_tensor as F
from foldedtensor.tensor.dispatch import table

# Every axis has the same size, so that a matching shape proves nothing.
LENGTHS = [[3], [3, 1, 2]]
WEIGHT = torch.linspace(-1, 1, 9).view(3, 3)


@pytest.fixture
def h():
    values = torch.randn(3, 3, 3, generator=torch.Generator().manual_seed(0))
    return F(values, full_names=("s", "w"), lengths=LENGTHS)


KEEPS = """
h + 1; 1 - h; h * h; 2 ** h; h > 0; -h; h // 2; h + WEIGHT; WEIGHT * h; torch.add(input=h, other=h)
h.exp(); torch.where(h > 0, h, 0); h.masked_fill(h < 0, 1); h.clamp(min=0); torch.max(h, -h)
nnf.gelu(h); nnf.logsigmoid(h); torch.special.expit(h); nnf.mse_loss(h, -h, reduction="none")
nnf.linear(h, WEIGHT); nnf.layer_norm(h, (3,)); nnf.rms_norm(h, (3,)); nnf.dropout(h, 0.0)
nnf.embedding((h > 0).long(), WEIGHT); nnf.one_hot(h.argmax(-1), 3); nnf.normalize(h, dim=-1)
h.sum(-1); h.mean(dim=2, keepdim=True); h.max(-1).values; h.max(axis=2)[1]; h.norm(dim=-1)
h.softmax(-1); nnf.log_softmax(h, dim=2); h.topk(2)[0]; h.sort().values; h.flip(-1); h.cumsum(2)
torch.cat([h, h], -1); torch.stack([h, h], dim=2); h.chunk(3, -1)[1]; h.unbind(2)[0]
h[..., 0]; h[:, :, 1:]; h[..., None]; h[:, :, [2, 0]]; h[:]; h.unsqueeze(2); h[..., :1].squeeze(-1)
h.view(3, 3, 1, 3); h.reshape(3, 3, -1); h[..., None].flatten(2); h[..., None].transpose(2, 3)
h[..., None].permute(0, 1, 3, 2); h[..., None].mT; h[..., :1].expand(-1, -1, 5); nnf.pad(h, (1, 1))
h @ WEIGHT; torch.matmul(h, WEIGHT[0]); h[..., None] @ h[..., None, :]; h.gather(2, h.argsort(2))
WEIGHT[h.argmax(-1)]; WEIGHT[h.argmax(-1), h.argmin(-1)]; nnf.cosine_similarity(h, -h, dim=-1)
nnf.scaled_dot_product_attention(h, h.flip(0), h.flip(0)); torch.zeros_like(h)
h.clone(memory_format=torch.contiguous_format); h.detach(); h.double(); h.to(torch.half); h.data
"""
DROPS = """
h[[1, 0, 2]]; h.flip(0); h.flip(1, 2); h.roll(1, 1); h.roll(1); h[..., 0].t(); h.transpose(0, 1)
h.permute(1, 0, 2); h.mT; h.sum(0); h.sum(1); h.sum(); h.mean((1, 2), keepdim=True); h.sort(1)[0]
h[..., 0].sort()[0]; h.softmax(1); h.cumsum(0); h.gather(1, h.argsort(1)); h[0]; h[:, 0]; h[None]
h[:, :2]; h[h > 0]; h[:, [2, 1, 0]]; h.unsqueeze(1); h.view(9, 3); h.flatten(1); h.var(True)
torch.stack([h, h, h]); torch.stack([h, h, h], 1); torch.cat([h, h]); h + torch.ones(3, 3, 3, 3)
h[..., 0] + torch.ones(3, 3, 3); h[..., 0].expand(3, 3, 3); h[..., 0].repeat(3, 1, 1); WEIGHT @ h
h[..., 0] @ WEIGHT; nnf.linear(h[..., 0], WEIGHT); nnf.layer_norm(h, (3, 3))
torch.fft.fft(h, dim=0); h.tril()
nnf.conv1d(h, WEIGHT[..., None]); nnf.pad(h, (0, 0, 1, -1)); WEIGHT.to(h); h.new_ones(3, 3, 3)
WEIGHT[:, h.argmax(-1)]; nnf.embedding(WEIGHT.long().abs(), h[..., 0])
h[..., None][:, :, [0, 1, 2], ..., [0, 0, 0]]; torch.where(h > 0)[0]; torch.einsum("abc->bac", h)
"""


def expressions(text):
    return [part.strip() for line in text.split("\n") if line for part in line.split(";")]


def both(expression, h):
    return eval(expression, globals(), {"h": h}), eval(expression, globals(), {"h": h.as_tensor()})


@pytest.mark.parametrize("expression", expressions(KEEPS))
def test_structure_stays(expression, h):
    found, expected = both(expression, h)
    assert type(found) is FoldedTensor and found.lengths is h.lengths
    assert torch.equal(found.as_tensor(), expected)


@pytest.mark.parametrize("expression", expressions(DROPS))
def test_structure_goes(expression, h):
    found, expected = both(expression, h)
    assert type(found) is torch.Tensor and torch.equal(found, expected)


PAIRS = """
h + g; torch.add(h, other=g); h.clone().mul_(g); h == g; torch.where(h > 0, 1, g)
h[..., g > 0]; h.clone().index_put_((g > 0,), WEIGHT[0, 0]); torch.dstack([h, g]); h.diff(append=g)
torch.special.gammainc(h, g); torch.broadcast_tensors(h, g); torch.linalg.cross(h, g); h.dist(g)
nnf.triplet_margin_loss(h, h, g); nnf.multilabel_soft_margin_loss(h, g); F(g, lengths=h.lengths)
h.clone().copy_(g); h.lerp(h, g); nnf.l1_loss(h, g)
h.masked_fill(g > 0, 0); h.masked_select(g > 0); h[g > 0]; h.clone().__setitem__(g > 0, 1)
h.clone().__setitem__((..., 0), g[..., 0]); torch.cat([h, g], -1); torch.stack([h, g], -1)
nnf.mse_loss(h, g); nnf.binary_cross_entropy_with_logits(h, g); h.with_data(g); torch.min(h, g)
nnf.cosine_similarity(h, g, dim=2); h.gather(2, g.argsort(2)); torch.neg(h, out=g)
"""


@pytest.mark.parametrize("expression", expressions(PAIRS))
@pytest.mark.parametrize("difference", ["lengths", "side"])
def test_paired_operands_must_agree(expression, difference, h):
    other = F(h.as_tensor().clone(), lengths=[[3], [1, 3, 2]])
    g = other if difference == "lengths" else h.refold(padding_side="left")
    with pytest.raises(ValueError, match=r"\[3, 1, 2\].*align_as"):
        eval(expression, globals(), {"h": h, "g": g})
    eval(expression, globals(), {"h": h, "g": F(h.as_tensor().clone(), lengths=LENGTHS)})


def test_flat_operands_are_compared_by_their_lengths():
    x, y = F([[1.0, 2.0, 3.0], [4.0]], (1,)), F([[10.0], [20.0, 30.0, 40.0]], (1,))
    with pytest.raises(ValueError, match="different lengths"):
        x + y
    with pytest.raises(ValueError, match="different lengths"):
        nnf.cross_entropy(x[:, None], (y * 0).long())


def test_names_and_harmless_sides_are_not_compared():
    x = F([[1, 2], [3, 4]], full_names=("s", "w"))
    y = F([[1, 2], [3, 4]], full_names=("a", "b")).refold(padding_side="left")
    assert (x + y).full_names == ("s", "w") and (y + x).full_names == ("a", "b")


def test_a_dim_cannot_land_on_another(h):
    per_sample = h.pool("s")
    for call in (
        lambda: h + h[..., 0],
        lambda: h + per_sample,
        lambda: h[..., 0] + per_sample,
        lambda: h[..., 0] + per_sample[:, 0],
        lambda: nnf.cross_entropy(h, h.argmax(-1)),
        lambda: nnf.cross_entropy(h, h.softmax(-1)),
    ):
        with pytest.raises(ValueError, match="align_as"):
            call()
    centred = per_sample[:, None] - h
    assert centred.lengths is h.lengths and centred.pool("s").abs().max() < 1e-6


def test_an_outer_dim_may_select_rows_or_give_their_classes():
    x = F([[1.0, 3.0], [-2.0]], full_names=("s", "w"))
    assert x[x.sum("w") > 0].tolist() == [[1, 3]]
    assert nnf.nll_loss(x, x.argmax("w"), reduction="none").to_nested_lists() == [-3, 2]
    assert (x / x.sum("w", True).expand_as(x)).to_nested_lists() == [[0.25, 0.75], [1]]


@pytest.mark.parametrize(
    "expression", expressions("h[:]; h[..., 0]; h.view(3, 3, 3); h.unsqueeze(-1); h.flip(2)")
)
def test_views_keep_the_pad_value(expression, h):
    assert eval(expression, globals(), {"h": h.refold(pad_value=-100)}).pad_value == -100


def test_a_tensor_that_is_resized_grows_and_turns_plain():
    x = F([[1.0], [3.0]])
    assert x.resize_(1000)[:2].tolist() == [1, 3] and type(x) is torch.Tensor
    x = F([[1.0], [3.0]])
    out = x.clone()
    with pytest.warns(UserWarning, match="resized"):
        assert type(torch.add(x, torch.ones(2, 5), out=out)) is torch.Tensor


def test_losses_follow_their_target(h):
    flat = h.refold("w")
    losses = nnf.cross_entropy(flat, flat.argmax(-1), reduction="none")
    assert losses.lengths is flat.lengths
    assert type(nnf.cross_entropy(flat, flat.argmax(-1))) is torch.Tensor


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(3), nn.GroupNorm(1, 3)])
def test_a_norm_keeps_structure_where_its_channels_are_features(layer, h):
    flat = h.refold("w")
    found = layer(flat)
    assert found.lengths is flat.lengths and torch.equal(found, layer(flat.as_tensor()))
    assert type(layer(h)) is torch.Tensor


def test_embedding_bag_follows_its_offsets():
    offsets = F([[0, 1], [3]], (1,))
    bags = nnf.embedding_bag(torch.tensor([0, 1, 2, 1]), WEIGHT, offsets)
    bags[offsets == 1] = 5.0
    assert bags.refold(0, 1)[0, 1].tolist() == [5, 5, 5]


def test_any_model_takes_a_folded_tensor(h):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(3, 1, 4, dropout=0, batch_first=True)
    assert torch.equal(layer(h), layer(h.as_tensor()))
    states, _ = nn.GRU(3, 3)(h)
    assert type(states) is torch.Tensor
    other = F(torch.ones(3, 2, 3), lengths=[[3], [2, 2, 1]])
    assert nnf.scaled_dot_product_attention(h, other, other).lengths is h.lengths


@pytest.mark.parametrize(
    "expression",
    expressions(
        """
    h.transpose_(0, 1); h.unsqueeze_(0); h.resize_(27); torch.cumsum(h + 0, 0, out=h)
    h.set_(torch.ones(2)); setattr(h, "data", torch.ones(2))""".replace("    ", "")
    ),
)
def test_moving_leaves_in_place_makes_a_tensor_plain(expression, h):
    eval(expression, globals(), {"h": h})
    assert type(h) is torch.Tensor


def test_operations_in_place_relabel_nothing(h):
    plain = torch.zeros(3, 3, 3)
    assert plain.add_(h) is plain and torch.add(h, h, out=plain) is plain
    assert torch.clamp_(input=plain, min=h) is plain and type(plain) is torch.Tensor
    assert h.add_(1).unsqueeze_(-1) is h and h.lengths == LENGTHS


def test_each_name_in_the_table_is_a_torch_function():
    spaces = (torch, torch.Tensor, nnf)
    names = {name for names, _ in table._NAMED_RULES for name in names.split()}
    assert {name for name in names if not any(hasattr(space, name) for space in spaces)} == set()
