"""Runs the `verbena` command, and programs for it to look at."""
import json

from harness import wait_until

RPING = ["stdbuf", "-oL", "rping", "-a", "127.0.0.1", "-V"]


def command(host, *words, status=0):
    """Runs `verbena WORDS` in the host's network, and returns its output."""
    return host.start_plain("verbena", *words).finish(status)


def fabrics(host):
    return json.loads(command(host, "stat", "--json"))["fabrics"]


def process_of(host, program):
    found = [process for fabric in fabrics(host) for process in fabric["processes"] if process["pid"] == program.pid]
    return found[0] if found else {"qps": [], "sockets": []}


def endless_rping(host, **how):
    """A server and its client, once data flows."""
    server = host.start(*RPING, "-s", **how)
    server.wait_until_blocked()
    client = host.start(*RPING, "-c", **how)
    wait_until(lambda: any(qp["counters"]["requests"] > 10 for qp in process_of(host, client)["qps"]), lambda: "pings")
    return server, client
