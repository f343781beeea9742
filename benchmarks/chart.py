"""The speed-up of every case, as a picture."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from .report import Row, by_operation


def draw(rows: list[Row], path: Path) -> None:
    threads = min(row.threads for row in rows)
    groups = by_operation(row for row in rows if row.threads == threads)
    speed_ups = [[row.speed_up for row in own] for own in groups.values()]
    means = [geometric_mean(values) for values in speed_ups]
    figure = Figure(figsize=(8, 1 + 0.19 * len(groups)), layout="constrained")
    axes = figure.subplots()
    axes.hlines(list(groups), list(map(min, speed_ups)), list(map(max, speed_ups)), "#9db8d9", lw=4)
    axes.plot(means, list(groups), "o", color="#1f4e8c", markersize=5)
    axes.axvline(1, color="black", lw=1)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 30, 100], ["0.5x", "1x", "2x", "5x", "10x", "30x", "100x"])
    axes.set_xlabel("Speed-up over the fastest peer: worst case, geometric mean and best case")
    axes.set_ylim(len(groups), -1)
    axes.tick_params(axis="y", labelsize=8)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "foldedtensor"}):
        figure.savefig(path, metadata={"Date": None})
