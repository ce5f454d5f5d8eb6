"""Checking must be silent on programs that are right, and fail a job that hides one which is not."""
import os
from pathlib import Path

import pytest
from running import FINDINGS, LIBRARIES, MISTAKES

EXAMPLES = Path(os.environ["TEST_BUILD_DIR"]) / "examples"


def start(host, *command):
    """By the variable, so that the process which the harness watches is the program itself."""
    return host.start_plain(*command, env={"VERBENA_CHECK": "1"})


def assert_silent(expected, server, client):
    for program in [client, server]:
        output = program.finish()
        assert "verbena:" not in output and "invalid data" not in output
    assert expected in server.output + client.output


@pytest.mark.parametrize("kind, flags", [
    ("rc", ""), ("rc", "-e"), ("rc", "-c -s 65536"), ("rc", "-N"), ("rc", "-r 1"), ("uc", ""), ("ud", "-c"),
    ("srq", "-c"), ("xsrq", "")])
def test_pingpong(host, kind, flags):
    port = host.free_port()
    command = [f"ibv_{kind}_pingpong", "-g", 0, "-p", port, "-n", 50, *flags.split()]
    server = start(host, *command)
    server.wait_for_tcp_port(port)
    assert_silent("success" if kind == "xsrq" else "50 iters in", server, start(host, *command, "127.0.0.1"))


def test_the_command_fails_for_a_finding_that_a_script_ignores(host):
    for program, status in [("changes_send_buffer", FINDINGS), ("shares_one_buffer", 0)]:
        host.run("sh", "-c", f"{MISTAKES} {program}; true", options=["--check"], env=LIBRARIES, status=status)


def test_rping(host):
    command = ["rping", "-a", "127.0.0.1", "-C", 10, "-V", "-v"]
    server = start(host, *command, "-s")
    server.wait_until_blocked()
    assert_silent("rdma-ping-9", server, start(host, *command, "-c"))


def test_hello_rdma(host):
    server = start(host, EXAMPLES / "hello_rdma", "server", "127.0.0.1")
    server.wait_until_blocked()
    assert_silent("Hello, RDMA!", server, start(host, EXAMPLES / "hello_rdma", "client", "127.0.0.1"))


def test_the_examples_of_the_infiniband_cm(host):
    server = start(host, EXAMPLES / "ib_cm_server")
    server.wait_for_output("listening")
    assert_silent("echoed: Hello", server, start(host, EXAMPLES / "ib_cm_client"))


def start_with_port(host, program, role, *rest):
    server = start(host, EXAMPLES / program, role, "127.0.0.1", 0, *rest)
    return server, server.wait_for_output(r"listening on port (\d+)\n")[1]


def test_nd_ping_pong(host):
    server, port = start_with_port(host, "nd_ping_pong", "echo")
    assert_silent("echoed 50", server, start(host, EXAMPLES / "nd_ping_pong", "ping", "127.0.0.1", port, 50))


def test_nd_copy(host, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(os.urandom(9 << 20))
    server, port = start_with_port(host, "nd_copy", "receive", target)
    assert_silent("copied", server, start(host, EXAMPLES / "nd_copy", "send", "127.0.0.1", port, source))
    assert target.read_bytes() == source.read_bytes()
