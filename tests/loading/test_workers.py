import torch
from torch.utils.data import DataLoader

from foldedtensor import Batch
from foldedtensor import as_folded_tensor as F


def test_integers_that_travel_narrower_arrive_whole():
    """Each value and each length lies at the edge of a narrower type."""
    edges = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)]
    fields = {edge: F([[0] * 2000, [edge]]) for edge in [*edges, -(2**63)]}
    fields |= {f"of {n}": F([[0.5] * n, []], pad_value=2) for n in (127, 128, 2**15)}
    fields["left"] = F([[1, 2], [3]]).refold(padding_side="left", pad_to={1: 3})
    (batch,) = DataLoader([0], collate_fn=lambda _: Batch(fields), num_workers=1)
    for key, sent in fields.items():
        found = batch[key]
        assert found.dtype == sent.dtype and torch.equal(found.as_tensor(), sent.as_tensor())
        assert found.lengths == sent.lengths and torch.equal(found.mask, sent.mask)
        assert found.pad_value == sent.pad_value
