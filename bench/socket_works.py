"""The TCP programs that the sockets rows run, and how to read their figures."""
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from programs import BUILD, Command, Failure

LOOPBACK = "127.0.0.1"
MOST_ROUND_TRIPS = 3_000_000  # In a second. sockperf makes room for its samples by this.


@dataclass(frozen=True)
class Work:
    server: Callable[[int, Path], Command]  # Given a port and an empty folder.
    client: Callable[[int], Command]
    read: Callable[[str], tuple[float, float]]  # From the client's output: the time for one unit, and how many.
    pairs: int = 1  # Of a server and its client, which all run at once.


def number_in(output: str, pattern: str) -> float:
    if not (found := re.search(pattern, output)):
        raise Failure(f"there is no {pattern} in:\n{output}")
    return float(found[1])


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


def iperf3(address: str = LOOPBACK, seconds: int = 1) -> Work:
    return Work(lambda port, _: ["iperf3", "--server", "--bind", address, "--port", port],
                lambda port: ["iperf3", "--client", address, "--port", port, "--time", seconds, "--json"], read_iperf3)


def request_threads(threads: int, pairs: int = 1) -> Work:
    program = BUILD / "bench" / "request_threads"
    return Work(lambda port, _: [program, "server", port, threads], lambda port: [program, "client", port, threads],
                lambda output: (1 / number_in(output, r"rate=([\d.]+)"), number_in(output, r"requests=(\d+)")), pairs)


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
