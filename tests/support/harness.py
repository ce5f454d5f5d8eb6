"""Runs real programs under `verbena run`, for the tests written in Python.

    server = host.start("rping", "-s", "-a", "127.0.0.1", "-C", 3)
    server.wait_until_blocked()
    assert "ping data" in host.run("rping", "-c", "-a", "127.0.0.1", "-C", 3, "-v")
    server.finish()
"""
import contextlib
import copy
import os
import re
import secrets
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

TIMEOUT = 60  # Seconds. Only a failing test waits that long.
IS_ROOT = os.geteuid() == 0  # Only in a ctest entry with the flag ROOT.


def as_user(user, *groups):
    """What goes before a program, for root to run it as that user, who has a group of the same number."""
    return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={','.join(map(str, [user, *groups]))}"]


def wait_until(condition, describe):
    deadline = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {describe()}"
        time.sleep(0.005)
    return value


def read_or_empty(path):
    """The files of a process vanish with it."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def threads(pid):
    """Their folders in /proc."""
    try:
        return list(Path(f"/proc/{pid}/task").iterdir())
    except OSError:
        return []


def has_joined_fabric(pid):
    """The service thread starts once the agent has answered."""
    return any(task.name != str(pid) and read_or_empty(task / "comm") == "verbena\n" for task in threads(pid))


def processes_of_session(leader):
    def session(pid):
        with contextlib.suppress(OSError):
            return os.getsid(pid)
    return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and session(int(pid)) == leader]


def thread_states(pid):
    """For each thread: whether it sleeps, and how often it has been switched out."""
    statuses = [read_or_empty(task / "status") for task in threads(pid)]
    return [("State:\tS" in status, re.findall(r"ctxt_switches:\s+(\d+)", status)) for status in statuses]


class Program:
    """A running program. Its output is its stdout and stderr together."""

    def __init__(self, host, command, environment, log):
        self.host, self.command, self.log = host, command, log
        with open(log, "w") as output:
            self.process = subprocess.Popen(command, env=environment, cwd=log.parent, stdin=subprocess.DEVNULL,
                                            stdout=output, stderr=subprocess.STDOUT, start_new_session=True)
        self.pid = self.process.pid

    @property
    def output(self):
        return read_or_empty(self.log)

    def _wait_while_running(self, condition, what):
        def holds():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, f"the program ended with status {self.process.returncode} before {what}"
            return value
        return wait_until(holds, lambda: what)

    def wait_for_output(self, pattern):
        """Start the program through `stdbuf -oL` if it does not flush."""
        return self._wait_while_running(lambda: re.search(pattern, self.output), f"it printed {pattern!r}")

    def wait_for_tcp_port(self, port):
        def listens():
            sockets = "".join(read_or_empty(f"/proc/{self.pid}/net/{table}") for table in ("tcp", "tcp6"))
            return re.search(rf":{port:04X} 0+:0000 0A", sockets)
        self._wait_while_running(listens, f"it listened on port {port}")

    def wait_until_blocked(self):
        """Until neither the program nor the agent has anything to do: a server on the RDMA CM then listens."""
        def is_quiet():
            # A launcher sleeps too, while its child or a new agent starts.
            members = list(filter(has_joined_fabric, processes_of_session(self.pid)))
            agents = self.host.agents()
            first, second = ([state for pid in members + agents for state in thread_states(pid)] for _ in range(2))
            return members and agents and first == second and all(sleeps for sleeps, _ in first)
        self._wait_while_running(is_quiet, "it blocked")

    def wait(self, timeout=TIMEOUT):
        """Returns the exit status."""
        return self.process.wait(timeout)

    def finish(self, status=0, timeout=TIMEOUT):
        """Waits for the end, checks the exit status, and returns the output."""
        assert self.wait(timeout) == status
        return self.output

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)
            for pid in processes_of_session(self.pid):  # MPI's ranks have process groups of their own, and spin.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        self.process.wait()


def is_on_wire():
    """Whether the ctest entry has the flag WIRE, so that programs reach each other by RoCEv2."""
    return os.environ.get("VERBENA_TRANSPORT") == "roce"


def owning(address):
    """The options with which a fabric has `address`. Over the wire it has only 127.0.0.1 otherwise."""
    return ["--address", address] if is_on_wire() else []


def free_udp_port():
    with socket.socket(type=socket.SOCK_DGRAM) as taken:
        taken.bind(("127.0.0.1", 0))
        return taken.getsockname()[1]


class Host:
    """A fabric, in a network namespace of its own wherever the system lets a user make one.

    Programs with different `--address` options are different fabrics on that one network. Without a namespace, they
    get a UDP port of their own.
    """

    def __init__(self, folder):
        self.folder = folder
        self.fabric = f"test-{secrets.token_hex(6)}"
        self.programs = []
        # This shell keeps the namespace alive and is its administrator. The programs under test have no privilege.
        own_users = [] if IS_ROOT else ["--map-current-user", "--keep-caps"]
        self._shell = subprocess.Popen(["unshare", *own_users, "--net", "sh"], text=True,
                                       bufsize=1, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._network_pid, self._enter_network = self._shell.pid, ""
        self.has_namespace = self._administer("ip link set lo up") == "0"
        self.udp_port = 4791 if self.has_namespace else free_udp_port()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for program in self.programs:
            program.kill()
            print(f"$ {' '.join(program.command)}\n{program.output[-20_000:]}")  # Shown if the test has failed.
        self._shell.communicate()

    def _administer(self, command):
        with contextlib.suppress(BrokenPipeError):
            self._shell.stdin.write(f"PATH=$PATH:/usr/sbin:/sbin {self._enter_network}{command} >&2; echo $?\n")
        return self._shell.stdout.readline().strip()

    def ip(self, arguments):
        """Changes the namespace's network, as in host.ip("address add 10.0.0.1/24 dev lo")."""
        self.need_namespace()
        assert self._administer(f"ip {arguments}") == "0"

    def sysctl(self, name, value):
        """Changes a setting of the namespace, as in host.sysctl("ipv4/ip_forward", 1)."""
        self.need_namespace()
        assert self._administer(f"sh -c 'echo {value} >/proc/sys/net/{name}'") == "0"

    def need_namespace(self):
        if not self.has_namespace:
            pytest.skip("this system does not let a user make a network namespace")

    def cable_to_new_host(self):
        """Returns a host in another namespace, which ends with this one. Each has its end of a veth pair as eth0."""
        self.need_namespace()
        self._shell.stdin.write("setpriv --pdeathsig KILL unshare --net sh -c 'echo $$; exec sleep inf >&-' &\n")
        other = copy.copy(self)
        other._network_pid = int(self._shell.stdout.readline())
        other._enter_network = f"nsenter --target={other._network_pid} --net "
        self.ip(f"link add eth0 up type veth peer name eth0 netns {other._network_pid}")
        other.ip("link set lo up")
        other.ip("link set eth0 up")
        for end in self, other:
            wait_until(lambda: end._administer("ip link show eth0 | grep -q 'state UP'") == "0", lambda: "the link")
        return other

    def two_containers(self):
        """This host and another, with the addresses 10.77.0.1 and 10.77.0.2."""
        both = self, self.cable_to_new_host()
        for number, end in enumerate(both, 1):
            end.ip(f"address add 10.77.0.{number}/24 dev eth0")
        return both

    def free_port(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            return taken.getsockname()[1]

    def agents(self):
        """The pids of the agents of this fabric name, on whatever addresses."""
        command = re.compile(f"/verbena-agent\0(.*\0)?{self.fabric}\0$")
        return [int(pid) for pid in os.listdir("/proc")
                if pid.isdigit() and command.search(read_or_empty(f"/proc/{pid}/cmdline"))]

    def wait_for_listener(self):
        """Until an RDMA CM program listens in this namespace, whatever its user and fabric."""
        self.need_namespace()
        wait_until(lambda: re.search(r"@verbena/about/\d+/l", read_or_empty(f"/proc/{self._network_pid}/net/unix")),
                   lambda: "a listener")

    def start_plain(self, *command, env=None):
        """Starts a command in the namespace and the fabric, but not under `verbena run`."""
        enter = ["nsenter", f"--target={self._network_pid}", "--net", "--preserve-credentials",
                 *([] if IS_ROOT else ["--user"])]
        words = [*(enter if self.has_namespace else []), *map(str, command)]
        environment = {**os.environ, "VERBENA_FABRIC": self.fabric, "VERBENA_UDP_PORT": str(self.udp_port),
                       "LC_ALL": "C", **(env or {})}
        self.programs.append(Program(self, words, environment, self.folder / f"{len(self.programs)}.log"))
        return self.programs[-1]

    def start(self, *command, options=(), env=None):
        """`options` are those of `verbena run`."""
        if is_on_wire() and "infiniband" in options:
            pytest.skip("the InfiniBand link layer has no wire")
        return self.start_plain("verbena", "run", *options, "--", *command, env=env)

    def run(self, *command, status=0, timeout=TIMEOUT, **how):
        """Runs a program to its end, checks its exit status, and returns its output."""
        return self.start(*command, **how).finish(status, timeout)

    def run_pair(self, server_command, client_command, tcp_port=None, **how):
        """Runs a server that listens on `tcp_port`, or else on the RDMA CM, and its client. Returns both outputs."""
        server = self.start(*server_command, **how)
        if tcp_port is None:
            server.wait_until_blocked()
        else:
            server.wait_for_tcp_port(tcp_port)
        client_output = self.run(*client_command, **how)
        return server.finish(), client_output
