"""Two hosts, as network namespaces that are joined by a veth pair."""
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from programs import TIMEOUT, Command, output_of
from socket_settings import FAR_CLIENT, FAR_SERVER, first_line_of, running

ETHERNET_MTU = 1500


@dataclass(frozen=True)
class Host:
    address: str
    pid: int  # Of the process that holds its namespace.

    @property
    def launcher(self) -> Command:
        return ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", "--net"]

    @property
    def sockets(self) -> Path:
        return Path(f"/proc/{self.pid}/net/tcp")


@contextlib.contextmanager
def veth_pair() -> Iterator[tuple[Host, Host]]:
    """The server's host, and the client's."""
    with contextlib.ExitStack() as stack:
        def make_host(address: str, unshare: Command) -> Host:
            holder = stack.enter_context(running([*unshare, "--net", "sh", "-c", f"echo && exec sleep {TIMEOUT}"]))
            first_line_of(holder)
            return Host(address, holder.pid)

        def configure(host: Host, *commands: str) -> None:
            output_of([*host.launcher, "sh", "-ec", "; ".join(["PATH=$PATH:/usr/sbin:/sbin", *commands])])

        server = make_host(FAR_SERVER, ["unshare", "--map-root-user"])
        client = make_host(FAR_CLIENT, [*server.launcher, "unshare"])
        configure(server, f"ip link add name eth0 type veth peer name eth0 netns {client.pid}")
        for host in server, client:
            configure(host, "ip link set lo up", f"ip address add {host.address}/24 dev eth0",
                      f"ip link set eth0 mtu {ETHERNET_MTU} up")
        yield server, client
