"""Where the two ends of a sockets row run: on which cores, beside what, and over which link."""
import contextlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, ContextManager, Iterator

from programs import BUILD, TIMEOUT, Command, Failure, pinned, verbena

BUSY_PROCESSES = 4
DELAY_MILLISECONDS = 5
FAR_CLIENT, FAR_SERVER = "192.0.2.1", "192.0.2.2"  # They exist only in the delayed link's namespaces.


@dataclass(frozen=True)
class Ends:
    """The launchers of a server and its client."""
    server: Command
    client: Command
    server_sockets: Path = Path("/proc/net/tcp")


Setting = Callable[[bool], ContextManager[Ends]]  # Given whether the ends have the switch.


@contextlib.contextmanager
def running(command: Command) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def first_line_of(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout and process.stdout.readline()):
        raise Failure(f"{process.args!r} did not start")
    return line


def on_cores(server_ranks: list[int], client_ranks: list[int]) -> Setting:
    def setting(has_switch: bool) -> ContextManager[Ends]:
        launcher = verbena(["--sockets"]) if has_switch else []
        return contextlib.nullcontext(Ends([*pinned(*server_ranks), *launcher], [*pinned(*client_ranks), *launcher]))
    return setting


a_core_each = on_cores([1], [0])
one_core = on_cores([0], [0])
two_cores = on_cores([0, 1], [0, 1])


@contextlib.contextmanager
def busy_cores(has_switch: bool) -> Iterator[Ends]:
    """Two cores, shared with processes that only compute."""
    compute = f"import signal; signal.alarm({TIMEOUT}); print(flush=True)\nwhile True: pass"
    with contextlib.ExitStack() as stack:
        for _ in range(BUSY_PROCESSES):
            first_line_of(stack.enter_context(running([*pinned(0, 1), sys.executable, "-c", compute])))
        yield stack.enter_context(two_cores(has_switch))


@contextlib.contextmanager
def delayed_link(has_switch: bool) -> Iterator[Ends]:
    """Two hosts with a core each, and a link between them that delays every packet."""
    with running(["unshare", "--map-root-user", *pinned(0, 1), BUILD / "bench" / "delayed_link", DELAY_MILLISECONDS,
                  FAR_CLIENT, FAR_SERVER]) as link:
        client_network, server_network = first_line_of(link).split()

        def host(rank: int, network: str, address: str) -> Command:
            launcher = verbena(["--sockets=all", f"--address={address}"]) if has_switch else []
            return ["nsenter", f"--target={link.pid}", "--user", "--preserve-credentials", f"--net={network}",
                    *pinned(rank), *launcher]

        # The link's process stays in the namespace of its second address.
        yield Ends(host(1, server_network, FAR_SERVER), host(0, client_network, FAR_CLIENT),
                   Path(f"/proc/{link.pid}/net/tcp"))
