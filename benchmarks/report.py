"""Measured cases as Markdown tables and as a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple


class Row(NamedTuple):
    """Times are in µs."""

    operation: str
    input: str
    threads: int
    ours: float
    peer: str
    peer_time: float
    copy: float
    old_release: float | None
    left_out: str
    """The peers that refuse the input or get it wrong."""

    @property
    def speed_up(self) -> float:
        return self.peer_time / self.ours


def print_row(cells: Iterable[Any], header: bool = False) -> None:
    texts = [f"{x:,.{0 if x >= 100 else 1}f}" if isinstance(x, float) else str(x) for x in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
    if header:
        print("|---" * len(texts) + "|")


def by_operation(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.operation, []).append(row)
    return groups


def print_summary(rows: list[Row]) -> None:
    counts = sorted({row.threads for row in rows})
    print("\n### Speed-up over the fastest peer, as geometric means\n")
    titles = [f"{count} thread{'s' * (count > 1)}" for count in counts]
    print_row(["Operation", *titles, "Cases where a peer is faster", "Worst case"], header=True)
    for operation, own in by_operation(rows).items():
        means = [geometric_mean(r.speed_up for r in own if r.threads == n) for n in counts]
        worst = min(own, key=lambda row: row.speed_up)
        lost = f"{sum(row.speed_up < 1 for row in own)} of {len(own)}"
        texts = [f"{mean:.1f}x" for mean in means]
        print_row([f"`{operation}`", *texts, lost, f"{worst.speed_up:.1f}x: {worst.input}"])
    print(f"\nA peer is faster in {sum(row.speed_up < 1 for row in rows)} of {len(rows)} cases.")


def print_gaps(rows: list[Row], most: int) -> None:
    print("\n### The cases where we are furthest behind, in µs\n")
    titles = ["Operation", "Input", "Threads", "Ours", "Fastest peer", "Its time", "Copy"]
    print_row(titles, header=True)
    for row in sorted(rows, key=lambda row: row.speed_up)[:most]:
        print_row(row[:7])


def save(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        writer.writerows([round(x, 2) if isinstance(x, float) else x for x in row] for row in rows)
