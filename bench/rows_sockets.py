"""The rows for the socket switch: unmodified programs with it, beside the same programs on kernel TCP."""
import contextlib
import resource
import socket
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Iterator

from programs import BUILD, Measure, last_figure, listens, output_of, serving, verbena
from row import KIBIBYTES, MEBIBYTES, MICROSECONDS, MILLISECONDS, THOUSANDS, Reference, Row, Unit
from socket_settings import FAR_SERVER, Ends, Setting, a_core_each, busy_cores, delayed_link, one_core, two_cores
from socket_works import LOOPBACK, Work, iperf3, redis, request_threads, sockperf, wrk

GIGABITS, PER_GIGABYTE = Unit("Gbit/s", 8e-9, is_rate=True), Unit("ms/GB", 1e12)


def processor_time_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextlib.contextmanager
def server_of(work: Work, ends: Ends) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]

    with tempfile.TemporaryDirectory() as folder, serving([*ends.server, *work.server(port, Path(folder))],
                                                          lambda: listens(port, ends.server_sockets)):
        yield port


def run_pairs(work: Work, ends: Ends) -> tuple[float, float]:
    """The time for one unit at the total rate of all pairs, and how many units they did."""
    with contextlib.ExitStack() as servers, ThreadPoolExecutor(work.pairs) as clients:
        ports = [servers.enter_context(server_of(work, ends)) for _ in range(work.pairs)]
        results = list(clients.map(lambda port: work.read(output_of([*ends.client, *work.client(port)])), ports))
    return 1 / sum(1 / seconds for seconds, _ in results), sum(units for _, units in results)


class Runs:
    """Runs of one work on one path. Each gives two figures, so the row of processor times needs no runs of its own."""

    def __init__(self, work: Work, setting: Setting, has_switch: bool):
        self.work, self.setting, self.has_switch = work, setting, has_switch
        self.processor_times: deque[float] = deque()

    def time(self) -> float:
        with self.setting(self.has_switch) as ends:
            # A child's time counts once it has been waited for, so that of the setting's own processes is left out.
            before = processor_time_of_children()
            seconds, units = run_pairs(self.work, ends)
            self.processor_times.append((processor_time_of_children() - before) / units)
        return seconds

    def processor_time(self) -> float:
        """Of the server and the client together, from start to end, for one unit."""
        if not self.processor_times:
            self.time()
        return self.processor_times.popleft()


def compared(name: str, title: str, unit: Unit, work: Work, target: float, processor_unit: Unit = MICROSECONDS,
             peer: tuple[str, Work] | None = None, processor_target: float | None = None,
             setting: Setting = a_core_each) -> list[Row]:
    label, peer_work = peer or ("TCP", work)
    own, theirs = Runs(work, setting, has_switch=True), Runs(peer_work, setting, has_switch=False)
    # In the other settings the scheduler or the link decides the figure, and not the cache line.
    crosses_cores = setting is a_core_each
    return [Row(f"sockets-{name}", title, unit, own.time, Reference(label, theirs.time, target),
                crosses_cores=crosses_cores),
            Row(f"sockets-{name}-cpu", "the same: processor time of both programs", processor_unit,
                own.processor_time, Reference(label, theirs.processor_time, processor_target), crosses_cores=False)]


def idle(name: str, *options: object) -> Measure:
    """Of the client of 10,000 connections. With no options, it has no switch."""
    return lambda: last_figure(output_of([*(verbena(options) if options else []), BUILD / "bench" / "idle_sockets",
                                          name, 10_000]))


ALL_MOVE = ["--sockets", "--sockets-after", 0]
AS_FAST = 0.95  # The target where the switch has no core to spin on.

ROWS = [
    *compared("lat", "`sockperf ping-pong --tcp`", MICROSECONDS, sockperf(), 1 / 20, peer=("blocking TCP", sockperf())),
    *compared("lat-spin", "`sockperf ping-pong --tcp`", MICROSECONDS, sockperf(), 1 / 5,
              peer=("spinning TCP", sockperf("--nonblocked"))),
    *compared("iperf3", "`iperf3`", GIGABITS, iperf3(), 2.5, PER_GIGABYTE),
    *compared("redis-1", "`redis-benchmark` GET, 1 client", THOUSANDS, redis(1, 100_000), 8,
              peer=("TCP", redis(1, 10_000))),
    *compared("redis-50", "`redis-benchmark` GET, 50 clients", THOUSANDS, redis(50, 300_000), 3,
              peer=("TCP", redis(50, 100_000))),
    *compared("nginx", "nginx with `wrk`, 50 connections kept alive", THOUSANDS, wrk(), 1.5),
    *compared("connect", "nginx with `wrk`, a new connection for every request", THOUSANDS,
              wrk("-H", "Connection: close"), 0.85),
    *compared("threads", "8 B requests, 8 threads at each end", THOUSANDS, request_threads(8), 2, processor_target=0.5),
    *compared("threads-unpinned", "8 B requests, 8 threads at each end, unpinned", THOUSANDS, request_threads(8), 2,
              processor_target=0.5, setting=two_cores),
    *compared("one-core-lat", "one core: 8 B requests, 1 thread", THOUSANDS, request_threads(1), AS_FAST,
              setting=one_core),
    *compared("one-core-redis", "one core: `redis-benchmark` GET, 50 clients", THOUSANDS, redis(50, 100_000), AS_FAST,
              setting=one_core),
    *compared("one-core-iperf3", "one core: `iperf3`", GIGABITS, iperf3(), AS_FAST, PER_GIGABYTE, setting=one_core),
    *compared("crowded-pairs", "4 pairs of processes on two cores: 8 B requests, in total", THOUSANDS,
              request_threads(1, pairs=4), AS_FAST, setting=two_cores),
    *compared("busy-lat", "beside 4 busy processes: 8 B requests, 1 thread", THOUSANDS, request_threads(1), AS_FAST,
              setting=busy_cores),
    *compared("busy-threads", "beside 4 busy processes: 8 B requests, 8 threads at each end", THOUSANDS,
              request_threads(8), AS_FAST, setting=busy_cores),
    *compared("busy-redis", "beside 4 busy processes: `redis-benchmark` GET, 50 clients", THOUSANDS, redis(50, 50_000),
              AS_FAST, setting=busy_cores),
    *compared("busy-iperf3", "beside 4 busy processes: `iperf3`", GIGABITS, iperf3(), AS_FAST, PER_GIGABYTE,
              setting=busy_cores),
    *compared("delay", "`--sockets=all`, 5 ms each way: `iperf3`", GIGABITS, iperf3(FAR_SERVER, seconds=2), 0.9,
              PER_GIGABYTE, setting=delayed_link),
    Row("sockets-idle-memory", "10,000 idle connections that never moved: memory of each", KIBIBYTES,
        idle("bytes", "--sockets"), limit=1, crosses_cores=False),
    Row("sockets-idle-cpu", "the same, moved up to the cap: processor time of a wait of 0.5 s", MILLISECONDS,
        idle("processor", *ALL_MOVE), Reference("TCP", idle("processor")), limit=1, crosses_cores=False),
    Row("sockets-ring-memory", "the same, after 256 KiB on each: shared memory", MEBIBYTES, idle("shared", *ALL_MOVE),
        crosses_cores=False),
]
