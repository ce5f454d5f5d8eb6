"""Other users reach a fabric only through --share, and only if they can write to its directory."""
import os
import re
import signal
from pathlib import Path

import pytest

from exchanging import EXCHANGE, QUIET_SUCCESS, exchange
from harness import as_user, wait_until

OWNER, COLLEAGUE, STRANGER = 61001, 61002, 61003
RPING = ["stdbuf", "-oL", "rping", "-V", "-a", "127.0.0.1"]
WATCH = ["stdbuf", "-oL", "ibv_asyncwatch"]

# Says Hello in the agent's version, claims to have met its challenge, and asks for the first process. Prints how many
# of those two questions were answered.
KNOCK = """if True:
    import socket, struct, sys
    def talk(version):
        agent = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        agent.connect(sys.argv[1].replace("@", "\\0"))
        answers = []
        try:
            agent.send(struct.pack("II", 0, version))
            answers.append(agent.recv(100))
            if challenge := agent.recv(100):
                if any(challenge[4:]): agent.send(challenge)
                agent.send(struct.pack("II", 24, 0))
                answers.append(agent.recv(100))
        except ConnectionError:
            pass
        return list(filter(None, answers))
    hello = talk(0)
    print(len(talk(struct.unpack("II", hello[0])[1])) if hello else 0)"""


def answers_to(host, user, address):
    return int(host.start_plain(*as_user(user), "/usr/bin/python3", "-c", KNOCK, address).finish())


def started(host, user, *command, options=(), groups=()):
    return host.start_plain(*as_user(user, *groups), "verbena", "run", *options, "--", *command)


@pytest.fixture
def share(open_folder):
    """The options for a directory that `verbena run` has yet to make."""
    return ["--share", open_folder / "fabric"]


def test_without_the_option_another_user_gets_nothing(host):
    program = started(host, OWNER, *WATCH)
    program.wait_for_output("async event FD")
    (name,) = set(re.findall(rf"@verbena/{OWNER}/agent\d+/.*", Path(f"/proc/{program.pid}/net/unix").read_text()))
    for user, sees in (OWNER, True), (STRANGER, False):
        assert answers_to(host, user, name) == (2 if sees else 0)
        assert (host.start_plain(*as_user(user), "ls", f"/proc/{program.pid}/fd").wait() == 0) == sees
        assert (f"pid {program.pid} " in host.start_plain(*as_user(user), "verbena", "stat").finish()) == sees


@pytest.mark.parametrize("options", [[], ["--map", "always"]])
@pytest.mark.parametrize("server, client", [(OWNER, 0), (0, OWNER), (OWNER, COLLEAGUE)])
def test_users_exchange_checked_data(host, share, server, client, options):
    started(host, OWNER, "true", options=share).finish()
    commands = [[*as_user(user, OWNER), "verbena", "run", *share, *options, "--", EXCHANGE]
                for user in (server, client)]
    assert exchange(host, *commands) == QUIET_SUCCESS


def test_one_user_takes_over_from_the_killed_agent_of_another(host, share):
    first = started(host, OWNER, *WATCH, options=share)
    first.wait_for_output("async event FD")
    server = started(host, COLLEAGUE, *RPING, "-s", "-C", 3, options=share, groups=[OWNER])
    server.wait_until_blocked()
    (agent,) = host.agents()
    first.kill()
    os.kill(agent, signal.SIGKILL)
    wait_until(lambda: set(host.agents()) - {agent}, lambda: "a new agent")
    assert host.run(*RPING, "-c", "-C", 3, "-v", options=share).count("ping data") == 3
    server.finish()


def test_a_user_who_can_only_read_the_directory_is_kept_out(host, share):
    started(host, OWNER, *WATCH, options=share).wait_for_output("async event FD")
    directory = share[1]
    directory.chmod(0o775)
    refusal = started(host, STRANGER, "true", options=share).finish(125)
    assert f"user {STRANGER} cannot write to" in refusal
    assert answers_to(host, STRANGER, directory / "verbena-agent") == 1
