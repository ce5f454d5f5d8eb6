"""The rows for --share: two containers, with network and PID namespaces of their own, beside one ordinary fabric."""
import tempfile
from typing import Optional

from programs import Command, Measure, iterations_for, perftest, perftest_time, verbena
from row import MESSAGES, MIB, MICROSECONDS, SIZE_NAMES, Reference, Row, Unit, bandwidth
from veth import veth_pair

PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITHIN = 1.2


def between_containers(program: str, size: int, flags: Command, options: Command, count: Optional[int]) -> Measure:
    def measure() -> float:
        with veth_pair() as (server, client), tempfile.TemporaryDirectory() as directory:
            inside = [*PID_NAMESPACE, *verbena(["--share", directory, *options])]
            return perftest_time(program, size, count or iterations_for(size, program.endswith("_lat")), flags,
                                 ([*server.launcher, *inside], [*client.launcher, *inside]),
                                 (server.address, server.sockets))
    return measure


def shared(name: str, unit: Unit, program: str, size: int, *flags: str, options: Command = (),
           count: Optional[int] = None) -> Row:
    one_fabric = perftest(program, size, *flags, options=options, count=count)
    return Row(f"share-{name}",
               f"two containers, `{' '.join(map(str, ['--share', *options]))}`: `{' '.join([program, *flags])}`, "
               f"{SIZE_NAMES[size]}", unit, between_containers(program, size, flags, options, count),
               Reference("one fabric", one_fabric, 1 / WITHIN if unit.is_rate else WITHIN))


ROWS = [
    shared("send-lat", MICROSECONDS, "ib_send_lat", 8),
    shared("write-lat", MICROSECONDS, "ib_write_lat", 8),
    shared("read-lat", MICROSECONDS, "ib_read_lat", 8),
    shared("event-lat", MICROSECONDS, "ib_send_lat", 8, "-e", count=10_000),
    shared("send-rate", MESSAGES, "ib_send_bw", 8),
    shared("send-bw", bandwidth(MIB), "ib_send_bw", MIB),
    shared("write-bw-64kib", bandwidth(64 << 10), "ib_write_bw", 64 << 10),
    shared("write-bw", bandwidth(MIB), "ib_write_bw", MIB),
    shared("always-write-bw", bandwidth(MIB), "ib_write_bw", MIB, options=["--map", "always"]),
]
