"""A Ray Data pipeline on one machine; `test_processes.py` starts it."""

import sys

import pyarrow as pa
import ray

from . import tagger


def count_pieces(table, collate):
    counts = (collate(table)["ids"] * 0 + 1).pool("word", "sum")
    return table.append_column("pieces", counts.to_arrow())


if __name__ == "__main__":
    ray.init(
        "local",
        num_cpus=2,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=100 << 20,
        _temp_dir=sys.argv[1],
    )
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    table = pa.Table.from_pylist(tagger.ROWS)
    dataset = ray.data.from_arrow([table[:5], table[5:]]).map_batches(
        count_pieces, batch_format="pyarrow", batch_size=3, fn_args=[tagger.collate]
    )
    expected = [list(map(len, row["ids"])) for row in tagger.ROWS]
    assert [row["pieces"] for row in dataset.take_all()] == expected

    batches = dataset.iter_batches(batch_size=4, batch_format="pyarrow")
    for batch, rows in zip(map(tagger.collate, batches), tagger.in_fours(), strict=True):
        for key, value in batch.items():
            assert value.to_nested_lists() == [row[key] for row in rows]
    ray.shutdown()
    print("Ray agrees")
