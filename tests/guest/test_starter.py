"""A program that may not start programs gets an agent, and others do not notice how."""
import os
import re
import signal
import time
from pathlib import Path

import pytest
from harness import read_or_empty, thread_states, wait_until

SANDBOXED = Path(os.environ["TEST_BUILD_DIR"]) / "tests" / "guest" / "sandboxed"
LINGER = 0.3  # Seconds; longer than an agent or a starter outlasts its programs.
SHOW_INHERITANCE = """import os, signal
try:
    os.wait()
except ChildProcessError:
    print("no child", sorted(os.listdir("/proc/self/fd")), signal.sigpending())"""


def pid_of(program):
    return int(wait_until(lambda: re.search(r"pid (\d+)\n", program.output), lambda: "its pid")[1])


def bind(program, count):
    os.kill(pid_of(program), signal.SIGUSR1)
    wait_until(lambda: f"bound {count}\n" in program.output or not thread_states(pid_of(program)), lambda: "the bind")
    assert f"bound {count}\n" in program.output


def starters(host):
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit()
            and read_or_empty(f"/proc/{pid}/comm") == "verbena-starter\n"
            and f"={host.fabric}\0" in read_or_empty(f"/proc/{pid}/environ")]


@pytest.mark.parametrize("options", ["", "--transport roce", "--check", "--sockets"])
def test_it_opens_the_device_first_and_outlives_agents(host, options):
    program = host.start(SANDBOXED, options=options.split())
    for count in 1, 2, 3:
        bind(program, count)
        for agent in host.agents():
            os.kill(agent, signal.SIGKILL)


def test_a_daemon_opens_the_device_after_the_command_has_ended(host):
    program = host.start("timeout", 60, SANDBOXED, "daemon")
    program.finish()
    time.sleep(LINGER)
    bind(program, 1)
    os.kill(pid_of(program), signal.SIGKILL)
    wait_until(lambda: not starters(host) and not host.agents(), lambda: "the starter and the agent to leave")


def test_under_env_another_program_keeps_the_agent(host):
    with_env = ["sh", "-c", 'eval "$(verbena env)"; exec "$@"', "sh"]
    host.start_plain(*with_env, "stdbuf", "-oL", "ibv_asyncwatch").wait_for_output("async event FD")
    bind(host.start_plain(*with_env, SANDBOXED), 1)


def test_until_the_device_is_opened_there_is_only_a_sleeping_starter(host):
    program = host.start(SANDBOXED, options=["--transport", "roce"])
    pid_of(program)
    starter, = wait_until(lambda: starters(host), lambda: "the starter")
    assert not host.agents()
    assert f":{host.udp_port:04X} " not in read_or_empty(f"/proc/{program.pid}/net/udp")
    assert "sandboxed" not in read_or_empty(f"/proc/{starter}/cmdline")
    wait_until(lambda: thread_states(starter)[0][0], lambda: "it to sleep")
    program.kill()
    wait_until(lambda: not starters(host), lambda: "it to leave")


def test_nested_commands_leave_no_starter(host):
    inner = ["verbena", "run", "--transport", "roce", "--", "verbena", "run", "--udp-port", 1, "--"]
    host.run("verbena", "run", "--", *inner, "true")
    wait_until(lambda: not starters(host), lambda: "the starters to leave")


def test_a_program_that_chooses_another_fabric_gets_its_agent(host):
    assert "verbena0" in host.run("env", f"VERBENA_FABRIC={host.fabric}-other", "ibv_devinfo")
    assert not host.agents()


def test_a_program_starts_the_agent_itself_if_the_starter_is_killed(host):
    program = host.start("sh", "-c", "until test -e go; do sleep 0.01; done; ibv_devinfo")
    os.kill(*wait_until(lambda: starters(host), lambda: "the starter"), signal.SIGKILL)
    (host.folder / "go").touch()
    assert "PORT_ACTIVE" in program.finish()


@pytest.mark.parametrize("place", ["", "unshare --map-current-user --pid --fork --mount-proc"], ids=["usual", "init"])
def test_the_program_has_no_extra_child_descriptor_or_signal(host, place):
    if place:
        host.need_namespace()
    before, show = [*place.split(), "env", "--block-signal=CHLD"], ["/usr/bin/python3", "-c", SHOW_INHERITANCE]
    plain = host.start_plain(*before, *show)
    if plain.wait() != 0:
        pytest.skip(f"this system refuses {place}")
    assert host.start_plain(*before, "verbena", "run", "--", *show).finish() == plain.output


def test_a_program_can_be_the_one_to_fill_a_new_pid_namespace(host):
    host.need_namespace()
    command = ["unshare", "--map-current-user", "--pid", "verbena", "run", "--", "sh", "-c", "sh -c 'echo $$'; :"]
    assert host.start_plain(*command).finish() == "1\n"
