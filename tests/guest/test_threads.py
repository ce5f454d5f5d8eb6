"""Verbena's threads neither keep a process alive nor take what is the program's."""
import os
import resource
from pathlib import Path

import pytest

BUILD = Path(os.environ["TEST_BUILD_DIR"])
ENDINGS = BUILD / "tests" / "guest" / "thread_endings"
CALLBACK_HOST = ["prlimit", f"--stack={8 << 20}", BUILD / "tests" / "guest" / "callback_host"]
EXCHANGE = BUILD / "tests" / "containers" / "exchange_none"


@pytest.mark.parametrize("way", ["open", "closed", "opened-by-a-thread", "opened-at-exit", "forked"])
def test_the_process_ends_with_main(host, way):
    assert host.run(ENDINGS, way) == "exit handler\n"


@pytest.mark.parametrize("way", ["outlived", "opened-after-main"])
def test_the_process_ends_with_a_thread_that_outlives_main(host, way):
    assert host.run(ENDINGS, way) == "the last thread ends\nexit handler\n"


def test_the_process_ends_after_a_socket_has_moved(host):
    log = host.folder / "sockets.jsonl"
    options = ["--sockets", "--sockets-after", 0, "--sockets-log", log]
    assert host.run(ENDINGS, "switched", log, options=options) == "exit handler\n"
    assert '"event":"moved"' in log.read_text()


def test_a_callback_has_a_usual_stack_beside_large_thread_local_storage(host):
    assert host.run(*CALLBACK_HOST) == "called back\n"


def test_threads_start_under_mlockall_and_lock_no_stack(host):
    limit = 8 << 20
    if 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] < limit:
        pytest.skip("this user may lock less than the usual 8 MiB")
    assert host.run("prlimit", f"--memlock={limit}", *CALLBACK_HOST, "locked") == "called back\n0\n"


@pytest.mark.parametrize("options", ["", "--transport roce", "--check"])
def test_the_device_works_after_main_has_ended(host, options):
    how = {"options": options.split(), "env": {"TEST_END_MAIN_FIRST": "1"}}
    server = host.start(EXCHANGE, "server", **how)
    server.wait_for_output("listening")
    outputs = host.run(EXCHANGE, "client", **how), server.finish()
    assert all("exchanged" in output and "failed" not in output for output in outputs)
