"""The rows for RoCEv2, between two fabrics on loopback."""
import re
import socket
from typing import Optional

from programs import Command, Failure, Measure, client_output, floor, perftest_command, perftest_time, ucx, verbena
from row import MESSAGES, MIB, MICROSECONDS, Reference, Row, bandwidth

# Enough for some tenths of a second.
ROUND_TRIPS, WAKING_ROUND_TRIPS, SMALL_MESSAGES, LARGE_MESSAGES = 20_000, 5000, 500_000, 1000
UDP_LATENCY = floor("udp-latency", 8)


def two_hosts(loss: float = 0) -> tuple[Command, Command]:
    """The launchers of a server and its client. The port is new, since the last run's agents may still hold theirs."""
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.2", 0))
        port = taken.getsockname()[1]

    def host(number: int) -> Command:
        losing = ["env", f"VERBENA_FAULT=loss={loss},seed={port + number}"] if loss else []
        return [*losing, *verbena([f"--address=127.0.0.{number}", f"--udp-port={port}"])]
    return host(2), host(3)


def over_wire(program: str, size: int, count: int, loss: float = 0) -> Measure:
    return lambda: perftest_time(program, size, count, (), two_hosts(loss))


def write_latency_percentile() -> float:
    """The 99th, which is the last column but one."""
    output = client_output(perftest_command("ib_write_lat", 8, WAKING_ROUND_TRIPS), *two_hosts())
    results = re.search(rf"(?m)^ 8 +{WAKING_ROUND_TRIPS} .*\s([\d.]+)\s+[\d.]+\s*$", output)
    if not results:
        raise Failure(f"there is no percentile in:\n{output}")
    return float(results[1]) / 1e6


def udp_and_two_wakes() -> float:
    return UDP_LATENCY() + 2 * floor("thread-wake")()


def beside_ucx(test: str, size: int, count: int, target: Optional[float] = None) -> Reference:
    return Reference(f"UCX `{test}` over TCP", ucx(test, size, ["UCX_TLS=tcp", "UCX_NET_DEVICES=lo"], count), target)


ROWS = [
    Row("roce-send-lat", "RoCE: `ib_send_lat`, 8 B", MICROSECONDS, over_wire("ib_send_lat", 8, ROUND_TRIPS),
        beside_ucx("tag_lat", 8, ROUND_TRIPS, 1), Reference("UDP", UDP_LATENCY, 1.5)),
    Row("roce-write-lat", "RoCE: `ib_write_lat`, 8 B", MICROSECONDS, over_wire("ib_write_lat", 8, WAKING_ROUND_TRIPS),
        beside_ucx("ucp_put_lat", 8, WAKING_ROUND_TRIPS), Reference("UDP and two thread wakes", udp_and_two_wakes, 1)),
    Row("roce-write-lat-99", "the same: 99th percentile", MICROSECONDS, write_latency_percentile),
    *(Row(f"roce-{verb}-bw", f"RoCE: `ib_{verb}_bw`, 1 MiB", bandwidth(MIB),
          over_wire(f"ib_{verb}_bw", MIB, LARGE_MESSAGES), beside_ucx("tag_bw", MIB, LARGE_MESSAGES, 1),
          Reference("UDP stream with offload", floor("udp-stream", MIB), 0.6)) for verb in ("write", "read", "send")),
    Row("roce-send-rate", "RoCE: `ib_send_bw`, 8 B", MESSAGES, over_wire("ib_send_bw", 8, SMALL_MESSAGES),
        beside_ucx("tag_bw", 8, SMALL_MESSAGES // 5, 3)),
    *(Row(f"roce-loss-{percent:g}", f"RoCE: `ib_write_bw`, 1 MiB, {percent:g} % of packets lost", bandwidth(MIB),
          over_wire("ib_write_bw", MIB, LARGE_MESSAGES // 2, percent / 100),
          Reference("no loss", over_wire("ib_write_bw", MIB, LARGE_MESSAGES // 2), share))
      for percent, share in ((0.1, 0.7), (1, 0.25))),
]
