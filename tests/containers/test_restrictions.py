"""Programs work under the restrictions of a container, each in a container of its own on a shared network."""
from pathlib import Path

import pytest

from exchanging import EXCHANGE, QUIET_SUCCESS, exchange
from harness import wait_until

# For each restriction, a shell command that succeeds only where it holds.
PROOFS = {"seccomp": "grep -q 'Seccomp:.2' /proc/self/status",
          "memlock": "test $(ulimit -l) = 64",
          "pid-namespace": "test $$ = 1",
          "no-dev-shm": "! test -e /dev/shm",
          "read-only-home": '! touch "$HOME/file" && ! touch file && ! mktemp'}
ALL = ",".join(PROOFS)


def restricted(host, restrictions, *options):
    """What goes before a program."""
    restrict = [Path(__file__).with_name("restrict"), restrictions]
    proof = " && ".join(PROOFS[restriction] for restriction in restrictions.split(","))
    status = host.start_plain(*restrict, "sh", "-c", proof).wait()
    if status == 77:
        pytest.skip(f"this system does not let a user impose {restrictions}")
    assert status == 0
    return [*restrict, "verbena", "run", *options, "--"]


def start_agent_in(host, container):
    """Returns the program that keeps it there. An agent that ends with the server's container may take the DREP with
    it, and the client then has to ask again."""
    holder = host.start_plain(*container, "stdbuf", "-oL", "ibv_asyncwatch")
    holder.wait_for_output("async event FD")
    return holder


def exchange_inside(host, container):
    start_agent_in(host, container)
    return exchange(host, [*container, EXCHANGE])


@pytest.mark.parametrize("restriction", PROOFS)
def test_each_restriction(host, restriction):
    assert exchange_inside(host, restricted(host, restriction)) == QUIET_SUCCESS


@pytest.mark.parametrize("options", ["", "--map always", "--transport roce"])
def test_all_restrictions(host, options):
    assert exchange_inside(host, restricted(host, ALL, *options.split())) == QUIET_SUCCESS


@pytest.mark.parametrize("inside", ["server", "client"])
def test_one_end_inside_and_one_outside(host, inside):
    commands = [[*restricted(host, ALL), EXCHANGE], ["verbena", "run", "--", EXCHANGE]]
    server, client = commands if inside == "server" else reversed(commands)
    start_agent_in(host, server[:-1])
    assert exchange(host, server, client) == QUIET_SUCCESS


def test_the_fabric_outlives_the_container_that_started_its_agent(host):
    container = restricted(host, ALL)
    first = start_agent_in(host, container)
    server = host.start_plain(*container, EXCHANGE, "server")
    server.wait_for_output("listening")
    agents = host.agents()
    first.kill()
    wait_until(lambda: set(host.agents()) - set(agents), lambda: "a new agent")
    client_output = host.start_plain(*container, EXCHANGE, "client").finish()
    assert (server.finish(), client_output) == QUIET_SUCCESS
