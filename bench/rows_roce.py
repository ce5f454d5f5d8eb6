"""The rows for RoCEv2, between two fabrics on loopback."""
import socket
from pathlib import Path
from typing import Optional

from programs import (Command, Measure, client_output, floor, last_figure, listens, output_of, perftest_command,
                      perftest_time, pinned, serving, ucx, verbena)
from row import MESSAGES, MIB, MICROSECONDS, Reference, Row, bandwidth
from socket_works import iperf3
from veth import veth_pair

# Enough for some tenths of a second.
ROUND_TRIPS, WAKING_ROUND_TRIPS, SMALL_MESSAGES, LARGE_MESSAGES = 20_000, 5000, 500_000, 1000
UDP_LATENCY = floor("udp-latency", 8)
MEDIAN, PERCENTILE_99 = 4, -2  # Columns of a latency test.
IPERF3_PORT = 5201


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


def write_latency(column: int) -> Measure:
    """A figure of `ib_write_lat`, by its column."""
    return lambda: last_figure(client_output(perftest_command("ib_write_lat", 8, WAKING_ROUND_TRIPS),
                                             *two_hosts()).rstrip("-\n"), column=column) / 1e6


def over_ethernet(program: str) -> Measure:
    def measure() -> float:
        with veth_pair() as hosts:
            server, client = ([*host.launcher, *verbena([f"--address={host.address}"])] for host in hosts)
            return perftest_time(program, MIB, LARGE_MESSAGES // 2, (), (server, client),
                                 (hosts[0].address, hosts[0].sockets))
    return measure


def tcp_over_ethernet() -> float:
    """The time for a MiB."""
    with veth_pair() as (server, client):
        work = iperf3(server.address)
        with serving([*server.launcher, *pinned(1), *work.server(IPERF3_PORT, Path())],
                     lambda: listens(IPERF3_PORT, server.sockets)):
            return MIB * work.read(output_of([*client.launcher, *pinned(0), *work.client(IPERF3_PORT)]))[0]


def udp_and_two_wakes() -> float:
    return UDP_LATENCY() + 2 * floor("thread-wake")()


def beside_ucx(test: str, size: int, count: int, target: Optional[float] = None) -> Reference:
    return Reference(f"UCX `{test}` over TCP", ucx(test, size, ["UCX_TLS=tcp", "UCX_NET_DEVICES=lo"], count), target)


ROWS = [
    Row("roce-send-lat", "RoCE: `ib_send_lat`, 8 B", MICROSECONDS, over_wire("ib_send_lat", 8, ROUND_TRIPS),
        beside_ucx("tag_lat", 8, ROUND_TRIPS), Reference("UDP", UDP_LATENCY, 1.5)),
    Row("roce-write-lat", "RoCE: `ib_write_lat`, 8 B", MICROSECONDS, over_wire("ib_write_lat", 8, WAKING_ROUND_TRIPS),
        beside_ucx("ucp_put_lat", 8, WAKING_ROUND_TRIPS), Reference("UDP and two thread wakes", udp_and_two_wakes, 1)),
    Row("roce-write-lat-99", "the same: 99th percentile", MICROSECONDS, write_latency(PERCENTILE_99),
        Reference("its median", write_latency(MEDIAN), 3)),
    *(Row(f"roce-{verb}-bw", f"RoCE: `ib_{verb}_bw`, 1 MiB", bandwidth(MIB),
          over_wire(f"ib_{verb}_bw", MIB, LARGE_MESSAGES), beside_ucx("tag_bw", MIB, LARGE_MESSAGES, 0.9),
          Reference("UDP stream with offload", floor("udp-stream", MIB), 0.65)) for verb in ("write", "read", "send")),
    Row("roce-veth-write-bw", "RoCE over a veth pair with an MTU of 1,500: `ib_write_bw`, 1 MiB", bandwidth(MIB),
        over_ethernet("ib_write_bw"), Reference("iperf3", tcp_over_ethernet, 1)),
    Row("roce-send-rate", "RoCE: `ib_send_bw`, 8 B", MESSAGES, over_wire("ib_send_bw", 8, SMALL_MESSAGES),
        beside_ucx("tag_bw", 8, SMALL_MESSAGES // 5, 3)),
    *(Row(f"roce-loss-{percent:g}", f"RoCE: `ib_write_bw`, 1 MiB, {percent:g} % of packets lost", bandwidth(MIB),
          over_wire("ib_write_bw", MIB, LARGE_MESSAGES // 2, percent / 100),
          Reference("no loss", over_wire("ib_write_bw", MIB, LARGE_MESSAGES // 2), share))
      for percent, share in ((0.1, 0.7), (1, 0.25))),
]
