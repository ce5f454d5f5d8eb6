"""The rows for MPI: NetPIPE's ping-pong on Open MPI, over Verbena and over Open MPI's own paths."""
import tempfile
from pathlib import Path
from typing import Optional

from programs import Command, last_figure, one_fabric, output_of
from row import MIB, MICROSECONDS, SIZE_NAMES, Reference, Row, bandwidth, slug
from rows_roce import two_hosts

MPIRUN = ["env", "UCX_TLS=rc_verbs,ud_verbs,self", "mpirun", "--allow-run-as-root", "--use-hwthread-cpus",
          "--bind-to", "hwthread"]
OVER_VERBS = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
OVER_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
OVER_TCP = ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]


def half_round_trip(route: Command, size: int, count: int, launchers: tuple[Command, Command] = ((), ())) -> float:
    """The mean in the best of NetPIPE's three trials. Its rate, in 2**20 bit/s, has more digits than its time."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder) / "results"
        first, second = (["-np", 1, *launcher, "NPopenmpi", "-l", size, "-u", size, "-p", 0, "-n", count, "-o", results]
                         for launcher in launchers)
        output_of([*MPIRUN, *route, *first, ":", *second])
        return 8 * size / MIB / last_figure(results.read_text(), column=1)


def beside(label: str, route: Command, size: int, count: int, target: Optional[float] = None) -> Reference:
    return Reference(f"Open MPI over {label}", lambda: half_round_trip(route, size, count), target)


def rows_of(size: int, count: int, target: float) -> list[Row]:
    """`count` round trips through memory take about a tenth of a second."""
    unit = MICROSECONDS if size < MIB else bandwidth(size)
    slower = count // 10
    return [
        Row(f"mpi-{slug(size)}", f"MPI ping-pong, {SIZE_NAMES[size]}", unit,
            lambda: half_round_trip(OVER_VERBS, size, count, one_fabric()),
            beside("shared memory", OVER_MEMORY, size, count, target)),
        Row(f"mpi-roce-{slug(size)}", f"RoCE: MPI ping-pong, {SIZE_NAMES[size]}", unit,
            lambda: half_round_trip(OVER_VERBS, size, slower, two_hosts()), beside("TCP", OVER_TCP, size, slower)),
    ]


ROWS = rows_of(8, 100_000, 1.5) + rows_of(MIB, 1000, 1.3)
