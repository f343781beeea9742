"""Measured cases as Markdown tables and as a CSV file."""

import csv
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

SPEED_UP, NEAR_COPY = 2, 1.3
"""A case meets the goal at this speed-up over its fastest peer, or this close to a copy."""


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

    @property
    def gap(self) -> float:
        """How many times faster we would have to be to meet the goal."""
        return min(SPEED_UP / self.speed_up, self.ours / self.copy / NEAR_COPY)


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
    print_row(["Operation", *titles, "Cases at the goal", "Worst case"], header=True)
    for operation, own in by_operation(rows).items():
        means = [geometric_mean(r.speed_up for r in own if r.threads == n) for n in counts]
        worst = min(own, key=lambda row: row.speed_up)
        met = f"{sum(row.gap <= 1 for row in own)} of {len(own)}"
        texts = [f"{mean:.1f}x" for mean in means]
        print_row([f"`{operation}`", *texts, met, f"{worst.speed_up:.1f}x: {worst.input}"])
    print(f"\n{sum(row.gap <= 1 for row in rows)} of {len(rows)} cases meet the goal.")


def print_gaps(rows: list[Row], most: int) -> None:
    print("\n### The largest gaps, in µs\n")
    titles = ["Operation", "Input", "Threads", "Ours", "Fastest peer", "Its time", "Copy", "Gap"]
    print_row(titles, header=True)
    for row in sorted(rows, key=lambda row: -row.gap)[:most]:
        print_row([*row[:7], row.gap])


def save(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Row._fields)
        writer.writerows([round(x, 2) if isinstance(x, float) else x for x in row] for row in rows)
