"""`fold_collate` beside the collator that a user of 0.4.0 would write."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from nested_ragged_tensors.ragged_numpy import JointNestedRaggedTensorDict

from foldedtensor import Field, Pack, Spans, fold_collate

from .data import NAMES, nested
from .harness import COPY, OLD, OURS, Contender, Contenders, copying, old_release
from .recipes import Case

TOKEN_FIELDS = {"ids": ("doc", "token"), "label": ("doc",)}
FIELDS = {
    "ids": Field(NAMES, data_dims=("sent", "piece")),
    "tags": Field(NAMES[:3], data_dims=("word",)),
    "spans": Spans(("doc", "span"), over="word"),
    "spans.label": ("doc", "span"),
}


def documents(pieces: int) -> list[dict[str, Any]]:
    return [
        {
            "ids": ids,
            "tags": [[len(word) for word in sentence] for sentence in ids],
            "spans": [{"begin": i, "end": i + 3, "label": i % 4} for i in range(len(ids))],
        }
        for ids in nested(pieces, [(3, 12), (5, 30), (1, 3)])
    ]


def old_collate(samples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    def fold(data: list[Any], dims: tuple[int, ...]) -> torch.Tensor:
        return old_release().as_folded_tensor(data, data_dims=dims, dtype=torch.long)

    spans = [sample["spans"] for sample in samples]
    return {
        "ids": fold([sample["ids"] for sample in samples], (1, 3)),
        "tags": fold([sample["tags"] for sample in samples], (2,)),
        "spans": fold([[[s["begin"], s["end"]] for s in doc] for doc in spans], (0, 1, 2)),
        "spans.label": fold([[s["label"] for s in doc] for doc in spans], (0, 1)),
    }


def versus(collate: Any, samples: Any, **peers: Callable[[Any], Any]) -> Contenders:
    size = sum(x.nbytes for x in collate(samples).values() if isinstance(x, torch.Tensor))
    named = {OURS: collate} | {OLD if name == "old" else name: run for name, run in peers.items()}
    found = {name: Contender(run, lambda: samples, _tensors) for name, run in named.items()}
    return found | {COPY: copying(size)}


def _tensors(batch: Any) -> dict[str, torch.Tensor]:
    return {key: x for key, x in batch.items() if isinstance(x, torch.Tensor)}


def declared(pieces: int) -> Contenders:
    return versus(fold_collate(FIELDS), documents(pieces), old=old_collate)


def tokens(count: int) -> list[dict[str, Any]]:
    return [{"ids": ids, "label": len(ids) % 3} for ids in nested(count, [(20, 230)])]


def old_tokens(samples: list[dict[str, Any]], cut: slice | None = None) -> dict[str, Any]:
    rows = [s["ids"] for s in samples] if cut is None else [s["ids"][cut] for s in samples]
    return {
        "ids": old_release().as_folded_tensor(rows, (0, 1), dtype=torch.long),
        "label": torch.tensor([sample["label"] for sample in samples]),
    }


def discovered(count: int) -> Contenders:
    return versus(fold_collate(), tokens(count), old=old_tokens)


def truncated(count: int) -> Contenders:
    collate = fold_collate(TOKEN_FIELDS, truncate={"token": slice(128)})
    return versus(collate, tokens(count), old=partial(old_tokens, cut=slice(128)))


def left_padded(count: int) -> Contenders:
    def flipping(samples: list[dict[str, Any]]) -> dict[str, Any]:
        batch = old_tokens(samples, slice(None, None, -1))
        return batch | {"ids": batch["ids"].flip(1)}

    return versus(fold_collate(TOKEN_FIELDS, padding_side="left"), tokens(count), old=flipping)


def patients(codes: int) -> Contenders:
    def code(rng: Any) -> dict[str, Any]:
        return {"code": rng.randrange(30_000), "value": rng.random()}

    def column(samples: list[Any], key: str) -> list[Any]:
        return [[[c[key] for c in visit["codes"]] for visit in s["visits"]] for s in samples]

    def old(samples: list[Any]) -> dict[str, Any]:
        fold = old_release().as_folded_tensor
        return {
            f"visits.codes.{key}": fold(column(samples, key), (0, 1, 2), dtype=dtype)
            for key, dtype in (("code", torch.long), ("value", torch.float))
        }

    def ragged(samples: list[Any]) -> dict[str, Any]:
        keys = "code", "value"
        dense = JointNestedRaggedTensorDict({key: column(samples, key) for key in keys}).to_dense()
        return {f"visits.codes.{key}": torch.from_numpy(dense[key]) for key in keys}

    samples = [
        {"visits": [{"codes": visit} for visit in visits]}
        for visits in nested(codes, [(2, 30), (1, 20)], code)
    ]
    names = ("patient", "visit", "code")
    collate = fold_collate({"visits.codes.code": names, "visits.codes.value": names})
    return versus(collate, samples, old=old, nested_ragged_tensors=ragged)


def packed(count: int) -> Contenders:
    from transformers import DataCollatorWithFlattening

    samples = [{"input_ids": sample["ids"]} for sample in tokens(count)]
    collate = fold_collate({"input_ids": ("doc", "token")}, transforms=[Pack("input_ids", None)])
    peer = DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    return versus(collate, samples, DataCollatorWithFlattening=peer)


def unbound(count: int) -> Contenders:
    """Short samples. `tolist` leaves the padding in, so it is only the floor."""
    samples = [{"ids": ids, "label": len(ids) % 3} for ids in nested(count, [(1, 7)])]
    batch = fold_collate(TOKEN_FIELDS)(samples)
    ids, labels, mask = batch["ids"].as_tensor(), batch["label"].as_tensor(), batch["ids"].mask

    def by_hand(_: Any) -> list[dict[str, Any]]:
        rows = zip(ids.tolist(), mask.sum(1).tolist(), labels.tolist(), strict=True)
        return [{"ids": row[:length], "label": label} for row, length, label in rows]

    def as_text(records: Any) -> torch.Tensor:
        return torch.frombuffer(bytearray(repr(records), "ascii"), dtype=torch.uint8)

    return {
        OURS: Contender(lambda _: batch.unbind(), result=as_text),
        "tolist and slices": Contender(by_hand, result=as_text),
        COPY: Contender(lambda _: (ids.tolist(), labels.tolist())),
    }


def filtered(words: int) -> Contenders:
    """Drops a tenth of the words from padded ids and tags, and the spans that lose one."""
    names = ("doc", "word")
    fields = {"ids": names, "tags": names, "spans": FIELDS["spans"], "labels": ("doc", "span")}
    samples = []
    for ids in nested(words, [(20, 230)]):
        spans = [(at, at + 3) for at in range(0, len(ids) - 3, 10)]
        labels = [at % 4 for at in range(len(spans))]
        samples.append({"ids": ids, "tags": [x % 5 for x in ids], "spans": spans, "labels": labels})
    batch = fold_collate(fields)(samples)
    keep = batch["ids"] % 10 != 0
    plain = {key: x.as_tensor() for key, x in batch.items()}
    flags, real_spans = keep.as_tensor() & keep.mask, batch["labels"].mask

    def compacted(kept: torch.Tensor, *fields: tuple[torch.Tensor, int]) -> list[torch.Tensor]:
        rows, columns = kept.nonzero(as_tuple=True)
        places, width = (kept.cumsum(1) - 1)[rows, columns], int(kept.sum(1).max())
        return [
            x.new_full((len(x), width, *x.shape[2:]), pad).index_put_(
                (rows, places), x[rows, columns]
            )
            for x, pad in fields
        ]

    def by_hand(_: Any) -> dict[str, torch.Tensor]:
        before = torch.nn.functional.pad(flags.cumsum(1), (1, 0))
        spans = before.gather(1, plain["spans"].flatten(1)).view_as(plain["spans"])
        whole = real_spans & (spans.diff() == plain["spans"].diff())[..., 0]
        of_words = compacted(flags, (plain["ids"], 0), (plain["tags"], 0))
        of_spans = compacted(whole, (spans, 0), (plain["labels"], -100))
        return dict(zip(fields, of_words + of_spans, strict=True))

    size = sum(x.nbytes for x in plain.values())
    ours = Contender(lambda _: batch.filter(keep))
    return {OURS: ours, "padded torch": Contender(by_hand), COPY: copying(size)}


def cases() -> Iterator[Case]:
    operations = {
        "fold_collate, spans": declared,
        "fold_collate, no fields": discovered,
        "fold_collate, truncate": truncated,
        "fold_collate, left padding": left_padded,
        "fold_collate, lists of dicts": patients,
        "Pack": packed,
        "Batch.unbind": unbound,
        "Batch.filter": filtered,
    }
    for name, operation in operations.items():
        for label, leaves in (("tiny", 500), ("usual", 10_000), ("10x", 100_000)):
            yield name, label, partial(operation, leaves)
