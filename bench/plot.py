"""Measures latency and bandwidth over a range of message sizes, and draws them for docs/performance.md."""
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median
from typing import Callable

from programs import Command, Failure, one_fabric, perftest_time
from row import GIB, KIB, MIB, MICROSECONDS, Unit, bandwidth
from rows_local import ALWAYS
from rows_roce import two_hosts

SIZES = {4: "4 B", 32: "32 B", 256: "256 B", 2 * KIB: "2 KiB", 16 * KIB: "16 KiB", 128 * KIB: "128 KiB", MIB: "1 MiB"}


@dataclass(frozen=True)
class Panel:
    title: str
    program: str
    most_messages: int
    unit: Callable[[int], Unit]
    scale: str


PANELS = [Panel("SEND latency (lower is better)", "ib_send_lat", 20_000, lambda _: MICROSECONDS, "log"),
          Panel("RDMA WRITE bandwidth (higher is better)", "ib_write_bw", 300_000, bandwidth, "linear")]
CURVES: dict[str, Callable[[], tuple[Command, Command]]] = {
    "one host, private buffers": one_fabric,
    "one host, mapped buffers": lambda: one_fabric(ALWAYS),
    "RoCEv2 on loopback": two_hosts}

Figures = dict[tuple[Panel, str, int], list[float]]  # Of every round, for a panel, a curve and a size.


def figure_of(panel: Panel, curve: str, size: int) -> float:
    """Tries twice, because a disturbed perftest reports nonsense now and then."""
    def attempt() -> float:
        seconds = perftest_time(panel.program, size, min(panel.most_messages, GIB // size), (), CURVES[curve]())
        return panel.unit(size).convert(seconds)
    try:
        return attempt()
    except Failure as failure:
        print(failure, file=sys.stderr)
        return attempt()


def measure(rounds: int) -> Figures:
    """Each round visits every point, so that a change in the machine's state affects all curves alike."""
    figures: Figures = {point: [] for point in product(PANELS, CURVES, SIZES)}
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        for point, runs in figures.items():
            runs.append(figure_of(*point))
    return figures


def draw(figures: Figures, file: Path) -> None:
    """A line joins the medians, and its band spans all runs. The same figures always give the same bytes."""
    # Imported here, so that its threads do not exist while anything is measured.
    import matplotlib.figure  # type: ignore[import]

    # Text stays text, which keeps the file small, and a fixed salt keeps its ids from being random.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "verbena", "font.size": 9})
    picture = matplotlib.figure.Figure(figsize=(9, 3.6), layout="constrained")
    for panel, axes in zip(PANELS, picture.subplots(1, len(PANELS))):
        for curve, marker in zip(CURVES, "os^"):
            runs = [figures[panel, curve, size] for size in SIZES]
            axes.plot(list(SIZES), [median(run) for run in runs], marker=marker, markersize=4, label=curve)
            axes.fill_between(list(SIZES), [min(run) for run in runs], [max(run) for run in runs], alpha=0.2)
        axes.set(title=panel.title, xlabel="message size", ylabel=panel.unit(1).name, xscale="log", yscale=panel.scale)
        axes.set_xticks(list(SIZES), SIZES.values())
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    picture.axes[0].legend()
    picture.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
