"""Prints Verbena's speed as a Markdown table, beside comparable work (the peer) and the machine's limit (the floor)."""
import argparse
import dataclasses
import fnmatch
import math
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import Optional

import plot
import rows_bystanders
import rows_inside
import rows_local
import rows_mpi
import rows_nd
import rows_polled
import rows_roce
import rows_share
import rows_sockets
from pages import update_pages
from programs import Failure, under
from row import CACHE_LINE, Reference, Row, Unit
from sampling import Medians, interleave, interleave_in_one_state

ROWS = [*rows_local.ROWS, *rows_polled.ROWS, *rows_share.ROWS, *rows_roce.ROWS, *rows_bystanders.ROWS,
        *rows_nd.ROWS, *rows_sockets.ROWS, *rows_mpi.ROWS, *rows_inside.ROWS]
TOLERANCE = 0.03  # Of a row beside another build.
COLUMNS = ["row", "work", "Verbena", "peer", "floor", "ratio", "target", "met", "runs"]


def show(cost: float, unit: Unit) -> str:
    value = unit.convert(cost)
    return f"{value:,.0f} {unit.name}" if value >= 100 else f"{value:.3g} {unit.name}".strip()


def references_of(row: Row) -> dict[str, Reference]:
    return {role: reference for role, reference in (("peer", row.peer), ("floor", row.floor)) if reference}


def sample(row: Row, rounds: int) -> Medians:
    measures = [row.measure, *(reference.measure for reference in references_of(row).values())]
    return interleave_in_one_state(measures, rounds, CACHE_LINE) if row.crosses_cores else interleave(measures, rounds)


def describe_runs(medians: Medians) -> str:
    if medians.runs == 0:
        return "in mixed states"
    return f"{medians.runs} at {medians.state * 1e9:.0f} ns" if medians.state else str(medians.runs)


def ratio_of(own: float, other: float) -> float:
    """The figure of an idle program is 0, and so is that of another build beside it."""
    if other == 0:
        return 1 if own == 0 else math.inf
    return own / other


def cells_of(row: Row, medians: Medians) -> dict[str, str]:
    own, *others = medians.figures
    cells = {"Verbena": show(own, row.unit), "runs": describe_runs(medians)}
    ratios, targets, verdicts = [], [], []
    for (role, reference), cost in zip(references_of(row).items(), others):
        ratio = ratio_of(row.unit.convert(own), row.unit.convert(cost))
        cells[role] = f"{reference.label}: {show(cost, row.unit)}"
        ratios.append(f"{ratio:.2f} × {role}")
        if reference.target is not None:
            targets.append(f"{'≥' if row.unit.is_rate else '≤'} {reference.target:.3g} × {role}")
            verdicts.append(ratio >= reference.target if row.unit.is_rate else ratio <= reference.target)
    if row.limit is not None:
        targets.append(f"≤ {row.limit:g} {row.unit.name}".strip())
        verdicts.append(row.unit.convert(own) <= row.limit)
    if verdicts:
        cells["met"] = "unknown" if medians.runs == 0 else "yes" if all(verdicts) else "**no**"
    return {**cells, "ratio": ", ".join(ratios), "target": ", ".join(targets)}


def measure_row(row: Row, rounds: int) -> Optional[dict[str, str]]:
    """Tries twice, because a disturbed perftest reports nonsense now and then."""
    for _ in range(2):
        try:
            return cells_of(row, sample(row, rounds))
        except Failure as failure:
            print(f"{row.name}: {failure}", file=sys.stderr)
    return None


def beside_build(row: Row, command: Path) -> Row:
    target = 1 - TOLERANCE if row.unit.is_rate else 1 + TOLERANCE
    other = Reference("the other build", under(command, row.measure), target)
    return dataclasses.replace(row, peer=other, floor=None, limit=None)


def print_line(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def confine_network() -> None:
    """perftest and UCX listen on every interface, so start again in a network namespace if one can be made."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*unshare, "true"], stderr=subprocess.DEVNULL).returncode == 0:
        script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
        os.execvp("unshare", [*unshare, "sh", "-c", script, "sh", sys.executable, *sys.argv, "--confined"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__,
                                     epilog="Rows: " + " ".join(row.name for row in ROWS))
    parser.add_argument("rows", nargs="*", default=["*"], metavar="ROW", help="a name, or a pattern such as 'send-*'")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each program for a row (default: 5)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--beside", type=Path, metavar="VERBENA",
                      help="compare each row with this other build's command, and not with its peer and floor")
    mode.add_argument("--update-docs", action="store_true", help="also write the figures into the tables under docs/")
    mode.add_argument("--plot", type=Path, metavar="FILE",
                      help="measure no row, but draw latency and bandwidth by message size into this SVG file")
    parser.add_argument("--confined", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for pattern in arguments.rows:
        if not fnmatch.filter([row.name for row in ROWS], pattern):
            parser.error(f"no row is named {pattern}. {parser.epilog}")
    if arguments.beside and not os.access(arguments.beside, os.X_OK):
        parser.error(f"--beside must name a `verbena` command, and {arguments.beside} cannot be run")
    if arguments.plot and not os.access(arguments.plot.parent, os.W_OK):
        parser.error(f"--plot cannot write to the folder {arguments.plot.parent}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("the benchmarks need two processors")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if not arguments.confined:
        confine_network()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for variable in [name for name in os.environ if name.startswith("VERBENA_")]:
        del os.environ[variable]

    if arguments.plot:
        plot.draw(plot.measure(arguments.rounds), arguments.plot)
        return 0

    print_line(COLUMNS)
    print_line(["---"] * len(COLUMNS))
    status = 0
    for row in ROWS:
        if any(fnmatch.fnmatch(row.name, pattern) for pattern in arguments.rows):
            measured = measure_row(beside_build(row, arguments.beside) if arguments.beside else row, arguments.rounds)
            status |= measured is None
            cells = {"row": row.name, "work": row.work, **(measured or {"Verbena": "failed"})}
            print_line([cells.get(column, "") for column in COLUMNS])
            if measured and arguments.update_docs:
                update_pages({column: cells.get(column, "") for column in COLUMNS})
    return status


if __name__ == "__main__":
    sys.exit(main())
