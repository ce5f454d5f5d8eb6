"""Runs the programs of this folder."""
import os
from pathlib import Path

import pytest

PROGRAMS = Path(os.environ["TEST_BUILD_DIR"]) / "tests" / "containers"
EXCHANGE = PROGRAMS / "exchange_none"
QUIET_SUCCESS = ("listening\nexchanged\n", "exchanged\n")

# What goes before the program for each way in which bytes reach a peer.
WAYS = {"cross-memory": ["verbena", "run", "--"],
        "memory-file": ["deny_cross_memory", "verbena", "run", "--"],
        "owner-copies": ["deny_cross_memory", "--and-descriptors", "verbena", "run", "--"],
        "wire": ["verbena", "run", "--transport", "roce", "--"]}
EACH_WAY = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS.keys())


def exchange(host, command, client_command=None, bug=None):
    """Returns the output of the server and of the client. Only a server with a bug may fail."""
    server = host.start_plain(*command, "server", *([bug] if bug else []))
    server.wait_for_output("listening")
    client_output = host.start_plain(*(client_command or command), "client").finish()
    assert (server.wait() != 0) == bool(bug)
    return server.output, client_output


def echo_over_switched_socket(host, *command):
    """Returns the output."""
    log = host.folder / "sockets.jsonl"
    output = host.run(*command, log, options=["--sockets", "--sockets-after", 0, "--sockets-log", log])
    assert '"event":"moved"' in log.read_text()
    return output
