"""perftest's programs, with each option wherever it applies."""
import re

import pytest
from harness import is_on_wire

ITERATIONS = 100
LATENCY = ["send_lat", "write_lat", "read_lat", "atomic_lat"]
BANDWIDTH = ["send_bw", "write_bw", "read_bw", "atomic_bw"]
EVERY = LATENCY + BANDWIDTH


def of(*operations):
    return [program for program in EVERY if program.startswith(operations)]


APPLIES_TO = {
    "": EVERY,
    "-R": EVERY,
    "-a": of("send", "write", "read"),
    "-c UC": of("send", "write"),
    "-c UD": of("send"),
    "-c XRC": EVERY,
    "--use-srq": of("send"),
    "-q 64": BANDWIDTH,
    "-b": BANDWIDTH,
    "-e": of("send", "read", "atomic"),
    "--odp": of("send", "write", "read"),
}


@pytest.mark.parametrize("program, flags", [(each, flags) for flags, those in APPLIES_TO.items() for each in those])
def test_perftest(host, program, flags):
    port = host.free_port()
    iterations = 5 if flags == "-a" or (flags == "-q 64" and is_on_wire()) else ITERATIONS
    command = [f"ib_{program}", "-d", "verbena0", "-x", 0, "-F", "-p", port, "-n", iterations, *flags.split()]
    server, client = host.run_pair(command, [*command, "127.0.0.1"], tcp_port=None if flags == "-R" else port)

    # A row of results begins with the size and the count of iterations.
    rows = [(int(size), int(count)) for size, count in re.findall(r"(?m)^ (\d+) +(\d+) +\S+ +\S+", client)]
    assert [count for _, count in rows] == [iterations * (64 if flags == "-q 64" else 1)] * (23 if flags == "-a" else 1)
    assert flags != "-a" or rows[-1][0] == 8 << 20
    # Without flow control, UD and UC outrun their receivers.
    assert [line for line in re.findall("verbena: .*", server + client) if "was dropped" not in line] == []
