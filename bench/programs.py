"""Runs the programs that give the figures. Every figure is in seconds, in bytes, or a count."""
import contextlib
import contextvars
import itertools
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator, Optional, Sequence

BUILD = Path(__file__).resolve().parent.parent / "build" / "release"
TIMEOUT = 60
MEBIBYTE = 1 << 20

Measure = Callable[[], float]
Command = Sequence[object]

fabric_numbers = itertools.count()
command_in_use = contextvars.ContextVar("command_in_use", default=BUILD / "bin" / "verbena")


class Failure(Exception):
    """A program did not give its figure."""


def verbena(options: Command = ()) -> Command:
    """A launcher with a fabric that has never been used."""
    return [command_in_use.get(), "run", f"--fabric=bench-{os.getpid()}-{next(fabric_numbers)}", *options, "--"]


def one_fabric(options: Command = ()) -> tuple[Command, Command]:
    """The launchers of a server and its client."""
    launcher = verbena(options)
    return launcher, launcher


def under(command: Path, measure: Measure) -> Measure:
    """The same measure, with the `verbena` command of another build."""
    def measure_there() -> float:
        command_in_use.set(command)
        return measure()
    return lambda: contextvars.copy_context().run(measure_there)


def pinned(*ranks: int) -> Command:
    processors = sorted(os.sched_getaffinity(0))
    return ["taskset", "--cpu-list", ",".join(str(processors[rank]) for rank in ranks)]


def output_of(command: Command) -> str:
    words = list(map(str, command))
    try:
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired as expired:
        raise Failure(f"{' '.join(words)} did not end") from expired
    if done.returncode != 0:
        raise Failure(f"{' '.join(words)} ended with status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


@contextlib.contextmanager
def serving(command: Command, is_ready: Callable[[], bool]) -> Iterator[None]:
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + TIMEOUT
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"{' '.join(map(str, command))} did not listen")
                time.sleep(0.005)
            yield
        except Failure as failure:
            log.seek(0)
            raise Failure(f"{failure}\nthe server said:\n{log.read()}") from failure
        finally:
            server.kill()
            server.wait()


def listens(port: int, sockets: Path) -> bool:
    return re.search(rf":{port:04X} [0-9A-F]+:0000 0A", sockets.read_text()) is not None


def client_output(command: Command, server_launcher: Command = (), client_launcher: Command = (),
                  server_address: str = "127.0.0.1", server_sockets: Path = Path("/proc/net/tcp")) -> str:
    """Runs a program as a server and as its client, on two processors. They meet on the TCP port given by -p."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    with serving([*pinned(1), *server_launcher, *command, "-p", port], lambda: listens(port, server_sockets)):
        return output_of([*pinned(0), *client_launcher, *command, "-p", port, server_address])


def last_figure(output: str, separator: Optional[str] = None, column: int = -1) -> float:
    try:
        return float(output.strip().splitlines()[-1].split(separator)[column])
    except (IndexError, ValueError) as error:
        raise Failure(f"there is no figure in:\n{output}") from error


def iterations_for(size: int, is_latency: bool) -> int:
    """Enough for some tenths of a second."""
    return 100_000 if is_latency else min(1_000_000, 2048 * MEBIBYTE // size)


def perftest_command(program: str, size: int, count: int) -> Command:
    return [program, "-d", "verbena0", "-x", 0, "-F", "-s", size, "-n", count]


def perftest_time(program: str, size: int, count: int, flags: Command, launchers: tuple[Command, Command],
                  server: tuple[str, Path] = ("127.0.0.1", Path("/proc/net/tcp"))) -> float:
    """The mean time for a message: half a round trip in a latency test. The server's launcher comes first."""
    is_latency = program.endswith("_lat")
    report = ["--output=latency"] if is_latency else ["--output=message_rate", "--noPeak"]
    figure = last_figure(client_output([*perftest_command(program, size, count), *report, *flags], *launchers,
                                       *server))
    if not 0 < figure < float("inf"):  # perftest's calibration of the clock was disturbed.
        raise Failure(f"{program} reported {figure}")
    return figure / 1e6 if is_latency else 1 / (figure * 1e6)


def perftest(program: str, size: int, *flags: str, options: Command = (), launcher: Command = (),
             count: Optional[int] = None) -> Measure:
    """Within one fabric."""
    def measure() -> float:
        both = [*verbena(options), *launcher]
        return perftest_time(program, size, count or iterations_for(size, program.endswith("_lat")), flags,
                             (both, both))
    return measure


def ucx(test: str, size: int, settings: Command = ("UCX_TLS=sm,self",), count: Optional[int] = None) -> Measure:
    """The mean time for a message, over shared memory unless the settings say otherwise."""
    is_latency = test.endswith("_lat")
    iterations = count or iterations_for(size, is_latency)

    def measure() -> float:
        output = client_output(["env", *settings, "ucx_perftest", "-t", test, "-s", size, "-n", iterations,
                                "-w", iterations // 20, "-f", "-v"])
        return last_figure(output, ",", 3) / 1e6 if is_latency else 1 / last_figure(output, ",")
    return measure


def floor(name: str, number: int = 0) -> Measure:
    return lambda: last_figure(output_of([BUILD / "bench" / "floors", name, number]))


def way(name: str, size: int = 0) -> Measure:
    return lambda: last_figure(output_of([BUILD / "bench" / "ways", name, size]))


def workload(name: str, number: int = 0, options: Command = ()) -> Measure:
    return lambda: last_figure(output_of([*verbena(options), BUILD / "bench" / "workloads", name, number]))


def added_resident_bytes() -> float:
    """Beyond those of a C++ program that loads no RDMA library."""
    return workload("idle-resident")() - floor("resident")()


def cmtime(connections: int) -> Measure:
    """The sum of cmtime's steps, from creating the ids to destroying them."""
    def measure() -> float:
        launcher = verbena()
        listening_by = time.monotonic() + 0.2  # Nothing outside the server shows that it listens.
        with serving([*launcher, "cmtime", "-b", "127.0.0.1"], lambda: time.monotonic() > listening_by):
            output = output_of([*launcher, "cmtime", "-s", "127.0.0.1", "-c", connections])
        milliseconds = re.findall(r"(?m)^[a-z ]+: +([\d.]+)", output)
        if not milliseconds or re.search("error|fail", output):  # Its exit status ignores failed connections.
            raise Failure(f"cmtime did not connect:\n{output[:2000]}")
        return sum(map(float, milliseconds)) / 1e3
    return measure
