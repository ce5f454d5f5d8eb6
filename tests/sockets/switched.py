"""Runs programs with the switch or without it, and reads what the switch has logged."""
import json
import random

from harness import read_or_empty, wait_until

LOOPBACK = "127.0.0.1"
MEBIBYTE = 1 << 20
RING_SIZE = 256 * 1024
TWO_HOSTS = {"address": "127.0.0.2", "source": "127.0.0.3"}  # The server's and the client's.


def random_file(path, size):
    path.write_bytes(random.Random(size).randbytes(size))
    return path


class Role:
    """The programs at one end of the connections."""

    def __init__(self, host, name, has_switch=True, options=("--sockets",)):
        self.host, self.has_switch, self.options = host, has_switch, options
        self.log = host.folder / f"{name}.jsonl"

    def start(self, *command, env=None):
        if not self.has_switch:
            return self.host.start_plain(*command, env=env)
        return self.host.start(*command, options=[*self.options, "--sockets-log", self.log], env=env)

    def serve(self, port, *command, env=None):
        server = self.start(*command, env=env)
        server.wait_for_tcp_port(port)
        return server

    def run(self, *command):
        return self.start(*command).finish()

    def records(self, event):
        whole_lines = read_or_empty(self.log).split("\n")[:-1]
        return [record for record in map(json.loads, whole_lines) if record["event"] == event]

    def carried_by(self, way):
        return sum(record[f"{way}_sent"] + record[f"{way}_received"] for record in self.records("closed"))

    def carried_by_tcp_after_moves(self):
        def total(record):
            return record["tcp_sent"] + record["tcp_received"]

        def name(record):
            return record["pid"], record["local"], record["peer"]
        at_first_move = {name(record): total(record) for record in reversed(self.records("moved"))}
        return sum(total(record) - at_first_move.get(name(record), total(record)) for record in self.records("closed"))

    def reasons(self):
        return " ".join(record["why"] for record in self.records("closed"))


class Ends:
    def __init__(self, server, client):
        self.server, self.client = server, client
        self.both_have_switch = server.has_switch and client.has_switch

    def check(self, work):
        """Does the work, and checks the counters: with the switch on both ends the bytes went by RDMA, else none did.

        Traffic goes on over TCP during a move. On a busy machine that can be all of a short run, so it is repeated.
        """
        switched = [role for role in (self.server, self.client) if role.has_switch]

        def is_counted(role):
            if self.both_have_switch:
                return role.carried_by("rdma") > max(RING_SIZE, role.carried_by_tcp_after_moves())
            assert role.carried_by("rdma") == 0
            return role.carried_by("tcp") > 0

        def attempt():
            work()
            return all(map(is_counted, switched))
        wait_until(attempt, lambda: "the counters:\n" + "".join(read_or_empty(role.log)[-1500:] for role in switched))


def on_two_hosts(host, server_scope="--sockets=all", client_scope="--sockets=all"):
    return Ends(Role(host, "server", options=[server_scope, "--address", TWO_HOSTS["address"]]),
                Role(host, "client", options=[client_scope, "--address", TWO_HOSTS["source"]]))


def start_nginx(host, role, port):
    temporary = "".join(f"{kind}_temp_path .;" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (host.folder / "nginx.conf").write_text(f"""
        daemon off; worker_processes 2; pid nginx.pid; error_log stderr notice;
        events {{}}
        http {{
          access_log off; sendfile on; tcp_nopush on; {temporary}
          server {{ listen {LOOPBACK}:{port}; root .; }}
        }}""")
    nginx = role.serve(port, "/usr/sbin/nginx", "-p", host.folder, "-c", "nginx.conf", "-e", "stderr")
    nginx.wait_for_output(r"(?s)(start worker process \d+.*){2}")
    return nginx
