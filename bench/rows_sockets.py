"""The rows for the socket switch: unmodified programs with it, beside the same programs on kernel TCP."""
import re
import resource
import socket
import tempfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from programs import BUILD, Command, Failure, Measure, last_figure, output_of, pinned, serving, verbena
from row import KIBIBYTES, MEBIBYTES, MICROSECONDS, MILLISECONDS, Reference, Row, Unit

LOOPBACK = "127.0.0.1"
MOST_ROUND_TRIPS = 3_000_000  # In a second. sockperf makes room for its samples by this.
THOUSANDS = Unit("k/s", 1e-3, is_rate=True)
GIGABITS, PER_GIGABYTE = Unit("Gbit/s", 8e-9, is_rate=True), Unit("ms/GB", 1e12)


@dataclass(frozen=True)
class Work:
    server: Callable[[int, Path], Command]  # Given a port and an empty folder.
    client: Callable[[int], Command]
    read: Callable[[str], tuple[float, float]]  # From the client's output: the time for one unit, and how many.


def number_in(output: str, pattern: str) -> float:
    if not (found := re.search(pattern, output)):
        raise Failure(f"there is no {pattern} in:\n{output}")
    return float(found[1])


def processor_time_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Runs:
    """Runs of one work on one path. Each gives two figures, so the row of processor times needs no runs of its own."""

    def __init__(self, work: Work, has_switch: bool):
        self.work, self.has_switch = work, has_switch
        self.processor_times: deque[float] = deque()

    def time(self) -> float:
        with socket.create_server((LOOPBACK, 0)) as taken:
            port = taken.getsockname()[1]

        def listens() -> bool:
            return f":{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()

        launcher = verbena(["--sockets"]) if self.has_switch else []
        before = processor_time_of_children()
        with tempfile.TemporaryDirectory() as folder:
            with serving([*pinned(1), *launcher, *self.work.server(port, Path(folder))], listens):
                seconds, units = self.work.read(output_of([*pinned(0), *launcher, *self.work.client(port)]))
        self.processor_times.append((processor_time_of_children() - before) / units)
        return seconds

    def processor_time(self) -> float:
        """Of the server and the client together, from start to end, for one unit."""
        if not self.processor_times:
            self.time()
        return self.processor_times.popleft()


def sockperf(*flags: str) -> Work:
    def command(mode: str, port: int) -> Command:
        return ["sockperf", mode, "--tcp", "-i", LOOPBACK, "-p", port, *flags]

    return Work(lambda port, _: command("server", port),
                lambda port: [*command("ping-pong", port), "-t", 1, f"--mps={MOST_ROUND_TRIPS}"],
                lambda output: (number_in(output, r"Latency is ([\d.]+) usec") / 1e6,
                                2 * number_in(output, r"Total Run.*ReceivedMessages=(\d+)")))


def read_iperf3(output: str) -> tuple[float, float]:
    total = output[output.find('"sum_received"'):]
    return 8 / number_in(total, r'"bits_per_second":\s*([\d.e+]+)'), number_in(total, r'"bytes":\s*(\d+)')


IPERF3 = Work(lambda port, _: ["iperf3", "--server", "--bind", LOOPBACK, "--port", port],
              lambda port: ["iperf3", "--client", LOOPBACK, "--port", port, "--time", 1, "--json"], read_iperf3)


def redis(clients: int, requests: int) -> Work:
    return Work(lambda port, empty: ["redis-server", "--bind", LOOPBACK, "--port", port, "--save", "", "--dir", empty],
                lambda port: ["redis-benchmark", "-p", port, "-t", "get", "-c", clients, "-n", requests, "--csv"],
                lambda output: (1 / number_in(output, r'"GET","([\d.]+)"'), requests))


def nginx(port: int, folder: Path) -> Command:
    """One process, which serves a file of 1 KiB."""
    (folder / "index.html").write_text("x" * 1024)
    temporary = "".join(f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; user root; pid nginx.pid;
        events {{}}
        http {{
          access_log off; open_file_cache max=8; keepalive_requests 1000000000; {temporary}
          server {{ listen {LOOPBACK}:{port}; root .; }}
        }}""")
    return ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]


def read_wrk(output: str) -> tuple[float, float]:
    if re.search("Socket errors|Non-2xx", output):
        raise Failure(f"requests failed:\n{output}")
    return 1 / number_in(output, r"Requests/sec: +([\d.]+)"), number_in(output, r"(\d+) requests in")


def wrk(*flags: str) -> Work:
    return Work(nginx, lambda port: ["wrk", "-t", 1, "-c", 50, "-d", 1, *flags, f"http://{LOOPBACK}:{port}/index.html"],
                read_wrk)


def compared(name: str, title: str, unit: Unit, work: Work, target: float, processor_unit: Unit = MICROSECONDS,
             peer: tuple[str, Work] | None = None) -> list[Row]:
    label, peer_work = peer or ("TCP", work)
    own, theirs = Runs(work, has_switch=True), Runs(peer_work, has_switch=False)
    return [Row(f"sockets-{name}", title, unit, own.time, Reference(label, theirs.time, target)),
            Row(f"sockets-{name}-cpu", "the same: processor time of both programs", processor_unit,
                own.processor_time, Reference(label, theirs.processor_time), crosses_cores=False)]


def idle(name: str, *options: object) -> Measure:
    """Of the client of 10,000 connections. With no options, it has no switch."""
    return lambda: last_figure(output_of([*(verbena(options) if options else []), BUILD / "bench" / "idle_sockets",
                                          name, 10_000]))


ALL_MOVE = ["--sockets", "--sockets-after", 0]

ROWS = [
    *compared("lat", "`sockperf ping-pong --tcp`", MICROSECONDS, sockperf(), 1 / 20, peer=("blocking TCP", sockperf())),
    *compared("lat-spin", "`sockperf ping-pong --tcp`", MICROSECONDS, sockperf(), 1 / 5,
              peer=("spinning TCP", sockperf("--nonblocked"))),
    *compared("iperf3", "`iperf3`", GIGABITS, IPERF3, 2.5, PER_GIGABYTE),
    *compared("redis-1", "`redis-benchmark` GET, 1 client", THOUSANDS, redis(1, 100_000), 8,
              peer=("TCP", redis(1, 10_000))),
    *compared("redis-50", "`redis-benchmark` GET, 50 clients", THOUSANDS, redis(50, 300_000), 3,
              peer=("TCP", redis(50, 100_000))),
    *compared("nginx", "nginx with `wrk`, 50 connections kept alive", THOUSANDS, wrk(), 1.5),
    *compared("connect", "nginx with `wrk`, a new connection for every request", THOUSANDS,
              wrk("-H", "Connection: close"), 0.85),
    Row("sockets-idle-memory", "10,000 idle connections that never moved: memory of each", KIBIBYTES,
        idle("bytes", "--sockets"), limit=1, crosses_cores=False),
    Row("sockets-idle-cpu", "the same, moved up to the cap: processor time of a wait of 0.5 s", MILLISECONDS,
        idle("processor", *ALL_MOVE), Reference("TCP", idle("processor")), limit=1, crosses_cores=False),
    Row("sockets-ring-memory", "the same, after 256 KiB on each: shared memory", MEBIBYTES, idle("shared", *ALL_MOVE),
        crosses_cores=False),
]
