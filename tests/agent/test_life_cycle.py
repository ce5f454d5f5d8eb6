"""Real programs, while they and the agent start, are killed, and end."""
import os
import signal

import pytest
from harness import read_or_empty, wait_until

SERVER = ["rping", "-s", "-a", "127.0.0.1", "-V"]
CLIENT = ["rping", "-c", "-a", "127.0.0.1", "-V"]


def connect_for_good(host):
    server = host.start(*SERVER)
    server.wait_until_blocked()
    client = host.start(*CLIENT, "-v")
    client.wait_for_output("ping data")
    return server, client


def assert_a_new_pair_works(host):
    _, output = host.run_pair([*SERVER, "-C", 1], [*CLIENT, "-C", 1, "-v"])
    assert "ping data" in output


def test_64_programs_start_at_once_and_share_one_agent(host):
    host.start("sh", "-c", "for i in $(seq 64); do stdbuf -oL ibv_asyncwatch & done; wait").wait_for_output(
        r"(verbena0: async event FD \d+\n){64}")
    wait_until(lambda: len(host.agents()) == 1, host.agents)


def test_a_pipe_ends_with_its_program_though_the_agent_stays(host):
    pipeline = host.start_plain("sh", "-c", "verbena run -- stdbuf -oL ibv_asyncwatch | cat")
    pipeline.wait_for_output("async event FD")
    host.start("ibv_asyncwatch").wait_until_blocked()
    agents = host.agents()
    program = read_or_empty(f"/proc/{pipeline.pid}/task/{pipeline.pid}/children").split()[0]
    os.kill(int(program), signal.SIGTERM)
    pipeline.finish()
    assert host.agents() == agents


def test_nothing_remains_after_the_last_program_is_killed(host, tmp_path):
    programs = connect_for_good(host)
    shared = {line.split(maxsplit=5)[5] for pid in [*host.agents(), *(program.pid for program in programs)]
              for line in read_or_empty(f"/proc/{pid}/maps").splitlines() if line.split()[1].endswith("s")}
    assert shared and all(name.startswith("/memfd:") for name in shared)  # Which vanish with their holders.
    for program in programs:
        program.kill()
    wait_until(lambda: not host.agents(), lambda: "the agent to leave")
    assert host.fabric not in host.start_plain("cat", "/proc/net/unix").finish()
    assert {path.suffix for path in tmp_path.iterdir()} == {".log"}


@pytest.mark.parametrize("victim", [0, 1], ids=["server", "client"])
def test_the_peer_of_a_killed_program_ends_and_the_port_is_free(host, victim):
    programs = connect_for_good(host)
    programs[victim].kill()
    survivor = programs[1 - victim]
    assert survivor.wait(timeout=10) >= 0
    assert "DISCONNECT EVENT" in survivor.output or "cq completion failed" in survivor.output
    assert_a_new_pair_works(host)


def test_a_connection_and_a_listener_outlive_the_agent(host):
    server, client = connect_for_good(host)
    listener = host.start(*SERVER, "-p", 5000, "-C", 1)
    listener.wait_until_blocked()
    os.kill(host.agents()[0], signal.SIGKILL)

    assert "ping data" in host.run(*CLIENT, "-p", 5000, "-C", 1, "-v")
    listener.finish()
    size = client.log.stat().st_size
    wait_until(lambda: client.log.stat().st_size > size, lambda: "more pings")
    client.kill()
    assert server.wait(timeout=10) >= 0


def test_fabrics_are_isolated(host):
    server = host.start(*SERVER, "-C", 1)
    server.wait_until_blocked()
    stranger = host.start(*CLIENT, "-C", 1, options=["--fabric", f"{host.fabric}-other"])
    assert stranger.wait() != 0
    assert "RDMA_CM_EVENT_REJECTED, error 8" in stranger.output
    host.run(*CLIENT, "-C", 1)
    server.finish()
