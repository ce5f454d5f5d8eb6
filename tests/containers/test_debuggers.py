"""Programs work under valgrind and gdb, which find nothing in Verbena."""
import re

import pytest

from exchanging import EACH_WAY, EXCHANGE, PROGRAMS, QUIET_SUCCESS, WAYS, echo_over_switched_socket, exchange

VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--read-inline-info=no"]
SKIP_LEAKS, FIND_LEAKS = "--leak-check=no", "--leak-check=full"  # The search takes most of the time.
GDB = ["gdb", "--nx", "--batch", "--return-child-result", "--readnever"]


@EACH_WAY
def test_valgrind_reports_nothing(host, way):
    leaks = FIND_LEAKS if way == WAYS["wire"] else SKIP_LEAKS
    assert exchange(host, [*way, *VALGRIND, leaks, EXCHANGE]) == QUIET_SUCCESS


def test_valgrind_reports_nothing_of_a_switched_socket(host):
    assert echo_over_switched_socket(host, *VALGRIND, FIND_LEAKS, PROGRAMS / "echo_over_tcp_none") == "echoed\n"


def test_valgrind_still_reports_a_bug(host):
    way = WAYS["cross-memory"]
    server, _ = exchange(host, [*way, *VALGRIND, SKIP_LEAKS, EXCHANGE], [*way, EXCHANGE], bug="uninitialised")
    assert server.count("depends on uninitialised value") == 1


@pytest.mark.parametrize("way", ["cross-memory", "wire"])
def test_gdb_stops_at_a_breakpoint_and_for_nothing_else(host, way):
    steps = ["set breakpoint pending on", "tbreak ibv_dereg_mr", "run", "backtrace", "continue"]
    command = [*WAYS[way], *GDB, *(f"--eval-command={step}" for step in steps), "--args", EXCHANGE]
    for output in exchange(host, command):
        assert re.search(r"#0 .* ibv_dereg_mr\b.*/lib/verbena/lib", output)
        assert re.search(r"exchanged\n(.*\n)*\[Inferior 1 .* exited normally]", output)
        assert not re.search("received signal|verbena:", output)
