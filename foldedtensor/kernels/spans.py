"""Spans as the backends take them."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ..layout.structure import ROOT, Structure


class SpanBounds(NamedTuple):
    bounds: Tensor
    """Half-open bounds in items of `over`, as int64 of shape (span, 2)."""
    over: int
    parent: int = ROOT
    """The dim of the pooled tensor from whose items the bounds count."""
    structure: Structure | None = None
    """How the spans nest, if they are folded."""
    own_parent: int = ROOT
    """The number of `parent` in `structure`."""
    name: str = "spans"
    identity: object = None
    """If the bounds can never change, an object that stands for them in the keys of plans."""
