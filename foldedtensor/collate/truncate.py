"""The cuts that `truncate` and `batch[{dim: slice}]` take, and the items that each keeps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..layout.dims import Names, as_dims
from ..layout.padding import check_size
from ..layout.structure import Integers
from ..loading.loader import as_tensor
from ..ops.refold import leaves_of
from ..ops.select import Selection, by_flags, by_slice, check_slice
from .narrow import Narrowing, Part


@dataclass(frozen=True)
class RandomCrop:
    """A cut for `truncate` that keeps `size` adjacent items of each parent, at a random place.

    Without a `seed`, the places come from torch's generator. Each epoch then gets other crops, and
    a run repeats under `torch.manual_seed` if it has the same number of workers. With a `seed`, the
    place depends only on the seed and the row's own values, so it is the same in any batch, worker
    and epoch.

    >>> collate = fold_collate(full_names=("doc", "word"), truncate={"word": RandomCrop(size=2)})
    >>> collate([{"ids": [7, 8, 9]}, {"ids": [5]}])["ids"].lengths["word"]
    [2, 1]
    """

    size: int
    seed: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_size(self.size, "size", 0))
        if self.seed is not None:
            object.__setattr__(self, "seed", check_size(self.seed, "seed", 0))


Cut = slice | tuple[slice, ...] | RandomCrop
Cuts = dict[str | tuple[str, str], Cut]


def check_cuts(cuts: Mapping[Any, Any] | None, option: str = "truncate") -> Cuts:
    if not isinstance(cuts, Mapping | None):
        raise ValueError(f"{option} must map the names of dims to slices, but is {cuts!r}")
    checked = {}
    for key, cut in (cuts or {}).items():
        try:
            checked[key] = _check_cut(key, cut)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{option}[{key!r}]: {error}") from None
    return checked


def _check_cut(key: Any, cut: Any) -> Cut:
    if isinstance(key, tuple) and (len(key) != 2 or key[0] == key[1]):
        raise ValueError(
            "a pair names the dim to cut and the dim to count, as in ('word', 'piece')"
        )
    if isinstance(cut, RandomCrop):
        return cut
    is_union = isinstance(cut, list | tuple) and len(cut) > 0
    slices = tuple(map(check_slice, cut if is_union else [cut]))
    if any(one.step < 0 for one in slices):
        raise ValueError("a cut keeps items in order, so its step must be positive")
    if (is_union or isinstance(key, tuple)) and any(one.step > 1 for one in slices):
        raise ValueError("only a single slice of a single dim can have a step")
    return slices if is_union else slices[0]


def dims_of(cuts: Cuts) -> list[Any]:
    """The names that the cuts refer to."""
    return [name for key in cuts for name in as_dims(key)]


def require_one_parent(fields: Iterable[Names], cuts: Cuts, operation: str = "truncate") -> None:
    """Checks that the fields agree on the parent of each cut dim, since a slice counts in it."""
    listed = list(fields)
    for name, *counted in map(as_dims, cuts):
        parents = {names[: names.index(name)][-1:] for names in listed if name in names}
        if len(parents) > 1:
            raise ValueError(
                f"{operation} cuts {name!r} inside each parent, but the fields give it different "
                f"parents: {sorted(parents)}"
            )
        for names in listed if counted else ():
            if name in names and counted[0] in names[: names.index(name)]:
                raise ValueError(
                    f"{operation} needs the outer dim of a pair first; write {(counted[0], name)}"
                )


def apply_cuts(cuts: Cuts, narrowing: Narrowing) -> None:
    """Leaves in the parts only the items that remain."""
    for key, cut in cuts.items():
        name, unit = key if isinstance(key, tuple) else (key, key)
        having = [x for x in narrowing.parts if name in x.names and x.values is not None]
        sources = [part for part in having if unit in part.names]
        if sources:
            part = sources[0]
            dim = part.names.index(name)
            if type(cut) is slice and unit == name:
                chosen = by_slice(part.structure, dim, cut)
            else:
                chosen = _whole_items(cut, sources, dim, part.names.index(unit))
            if chosen.picks.count() < part.structure.count(dim):
                narrowing.keep(part, dim, chosen)
        elif having and having[0].structure.count(having[0].names.index(name)):
            raise ValueError(f"the cut of {key} needs a field that has both dims, but none does")
    narrowing.finish()


def _whole_items(cut: Cut, sources: Sequence[Part], dim: int, unit: int) -> Selection:
    """The items of `dim` whose items of `unit` all lie in what the cut keeps of their parent."""
    structure = sources[0].structure
    sizes, rows = structure.counts(dim - 1, unit), structure.lengths(dim)
    if isinstance(cut, RandomCrop):
        room = np.maximum(sizes - cut.size, 0) + 1
        first = _draws(cut.seed, sources, dim, sizes) % room
        ranges = [(first, first + np.minimum(sizes, cut.size))]
    else:
        slices = cut if isinstance(cut, tuple) else (cut,)
        ranges = [(_place(x.start, sizes, 0 * sizes), _place(x.stop, sizes, sizes)) for x in slices]
    starts = structure.offsets(dim - 1, unit)[:-1]
    edges = structure.offsets(dim, unit) if dim < unit else np.arange(rows.sum() + 1)
    spread = [[(starts + bound).repeat(rows) for bound in pair] for pair in ranges]
    # Each item is covered from its begin onwards, by ranges that touch in any order.
    reached, is_covered = edges[:-1], np.zeros(len(edges) - 1, bool)
    for low, high in spread * len(spread):
        touches = (low <= reached) & (reached <= high)
        reached, is_covered = np.where(touches, high, reached), is_covered | touches
    return by_flags(structure, dim, torch.from_numpy(is_covered & (reached >= edges[1:])))


def _place(bound: int | None, sizes: Integers, default: Integers) -> Integers:
    """A bound of a slice in rows of these sizes."""
    if bound is None:
        return default
    return np.maximum(sizes + bound, 0) if bound < 0 else np.minimum(sizes, bound)


def _draws(seed: int | None, sources: Sequence[Part], dim: int, sizes: Integers) -> Integers:
    """A random number for each parent."""
    if seed is None:
        return torch.randint(2**62, sizes.shape, device="cpu").numpy()
    digest = sizes.astype(np.uint64)
    for part in [part for part in sources if type(part.values) is not list][:1]:
        values = part.values = as_tensor(part.values)
        values = values if part.layout is None else leaves_of(values, part.layout)
        # As floats, the values are the same whichever dtype their batch was given.
        values = (values.real if values.is_complex() else values).detach().cpu().double()
        bits = _mixed(values.numpy().view(np.uint64))
        totals = np.insert(bits.sum(tuple(range(1, bits.ndim))).cumsum(), 0, 0)
        parent = part.names.index(sources[0].names[dim]) - 1
        digest += np.diff(totals[part.structure.offsets(parent, len(part.names) - 1)])
    return (_mixed(_mixed(digest) + np.uint64(seed)) >> np.uint64(1)).astype(np.int64)


def _mixed(bits: Any) -> Any:
    """A hash of each 64-bit number. Multiplying spreads its bits up, and shifting down."""
    for _ in range(3):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return bits
