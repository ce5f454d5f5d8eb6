"""A program that is built with a sanitizer hears of its own bugs, and of nothing else."""
import subprocess

import pytest

from exchanging import EACH_WAY, PROGRAMS, QUIET_SUCCESS, WAYS, echo_over_switched_socket, exchange


@EACH_WAY
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_correct_program_gets_no_report(host, sanitizer, way):
    assert exchange(host, [*way, PROGRAMS / f"exchange_{sanitizer}"]) == QUIET_SUCCESS


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_switched_socket_gets_no_report(host, sanitizer):
    assert echo_over_switched_socket(host, PROGRAMS / f"echo_over_tcp_{sanitizer}") == "echoed\n"


@pytest.mark.parametrize("sanitizer, bug, report", [("address", "overflow", "AddressSanitizer: heap-buffer-overflow"),
                                                    ("thread", "race", "ThreadSanitizer: data race")])
def test_a_bug_is_still_reported(host, sanitizer, bug, report):
    server, _ = exchange(host, [*WAYS["wire"], PROGRAMS / f"exchange_{sanitizer}"], bug=bug)
    assert report in server


def test_the_runtime_may_be_preloaded_by_the_user(host):
    """As for a sanitized plug-in of a program that is not."""
    runtime = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    command = ["env", f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=1", *WAYS["cross-memory"]]
    assert exchange(host, [*command, PROGRAMS / "exchange_none"]) == QUIET_SUCCESS
