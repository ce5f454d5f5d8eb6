"""Two sides for a stack to run on, and what Verbena counted there."""
import json

from harness import read_or_empty

ADDRESSES = ["10.5.0.1", "10.5.0.2"]
SERVER, CLIENT = 0, 1


class Cluster:
    """Two network namespaces with a veth pair between them, which libfabric needs even within one fabric.

    With two fabrics, each side has its namespace. With one, both sides share the first, and no option is given.
    """

    def __init__(self, host, has_two_fabrics):
        ends = [host, host.cable_to_new_host()]
        for end, address in zip(ends, ADDRESSES):
            end.ip(f"address add {address}/24 dev eth0")
        self.has_two_fabrics = has_two_fabrics
        self.hosts = ends if has_two_fabrics else [host, host]
        self.options = ["--address", "eth0"] if has_two_fabrics else []
        self.folder = host.folder
        self._counters = host.folder / "counters"
        self.environment = {"VERBENA_TESTING": f"counters={self._counters}"}

    def start(self, side, *command, env=None):
        return self.hosts[side].start(*command, options=self.options, env={**self.environment, **(env or {})})

    def start_pair(self, command, tcp_port, env=None):
        """Starts a server, and the same command with the server's address as its client."""
        server = self.start(SERVER, *command, env=env)
        server.wait_for_tcp_port(tcp_port)
        return server, self.start(CLIENT, *command, ADDRESSES[SERVER], env=env)

    def assert_carried(self, payload, senders=2, between_sides=None):
        """The programs that have ended moved `payload` bytes or more through their QPs, by the right transport.

        `between_sides` is how much of it went from one side to the other, if not all.
        """
        processes = [json.loads(line) for line in read_or_empty(self._counters).splitlines()]
        sending = [process for process in processes if process.get("requests")]
        assert len(sending) >= senders
        assert sum(process["request_bytes"] for process in sending) >= payload > 0
        on_wire = sum(process.get("bytes_sent", 0) for process in sending)
        assert on_wire >= (between_sides or payload) if self.has_two_fabrics else on_wire == 0
