"""`verbena stat` and `verbena doctor`, on real programs."""
import json
import os
import signal

import pytest
from commands import RPING, command, endless_rping, fabrics, process_of
from harness import wait_until


def test_nothing_running(host):
    assert fabrics(host) == []
    assert f"No program is using a fabric named {host.fabric}" in command(host, "stat")
    assert host.agents() == []


@pytest.mark.parametrize("transport", ["auto", "roce"])
def test_a_connection_from_both_ends(host, transport):
    server, client = endless_rping(host, options=["--transport", transport])
    (fabric,) = fabrics(host)
    assert (fabric["name"], fabric["is_networked"]) == (host.fabric, transport == "roce")
    assert fabric["listeners"] == [{"pid": server.pid, "service_id": 0x1061c06, "address": "127.0.0.1",
                                    "port_space": 0x106, "port": 7174}]
    assert [process["command"] for process in fabric["processes"]] == ["rping", "rping"]
    (mine,), (theirs,) = process_of(host, client)["qps"], process_of(host, server)["qps"]
    assert mine["peer"] == {"qp": theirs["number"], "address": "127.0.0.1"} and theirs["peer"]["qp"] == mine["number"]
    assert (mine["type"], mine["state"], mine["max_send_wr"], mine["max_recv_wr"]) == ("RC", "RTS", 16, 2)
    assert mine["transport"] == {"auto": "memory", "roce": "roce"}[transport]
    process = process_of(host, server)
    assert sorted(region["length"] for region in process["mrs"]) == [16, 16, 64]
    assert (process["counters"]["packets_sent"] > 0) == (transport == "roce")
    assert (fabric["agent_counters"]["packets_sent"] > 0) == (transport == "roce")

    text = command(host, "stat")
    assert f"pid {server.pid} rping" in text and f"pid {server.pid} listens on port 7174 of 127.0.0.1" in text
    assert f"{mine['number']:#x}" in text and f"{theirs['number']:#x} at 127.0.0.1" in text


@pytest.mark.parametrize("launcher, options, way", [
    ([], ["--map", "always"], "mapped"), (["deny_cross_memory"], [], "memory file"),
    (["deny_cross_memory", "--and-descriptors"], [], "owner copies")])
def test_ways_and_depths(host, launcher, options, way):
    port = host.free_port()
    bandwidth = [*launcher, "ib_write_bw", "-F", "-x", 0, "-p", port, "-t", 7, "--run_infinitely"]
    host.start(*bandwidth, options=options).wait_for_tcp_port(port)
    client = host.start(*bandwidth, "127.0.0.1", options=options)
    (qp,) = wait_until(lambda: [qp for qp in process_of(host, client)["qps"] if qp["ways"]], lambda: "traffic")
    assert qp["ways"] == [way] and qp["max_send_wr"] == 7


def test_a_stopped_process_is_shown_with_its_receives(host):
    port = host.free_port()
    server = host.start("ibv_rc_pingpong", "-g", 0, "-p", port, "-r", 37)
    server.wait_for_tcp_port(port)
    os.kill(server.pid, signal.SIGSTOP)
    (qp,) = process_of(host, server)["qps"]
    assert (qp["state"], qp["peer"], qp["receives_posted"]) == ("INIT", None, 37)


def test_looking_gives_the_process_no_memory(host):
    server = host.start(*RPING, "-s")
    server.wait_until_blocked()
    folder = f"/proc/{server.pid}/fd"
    files = [f"{folder}/{fd}" for fd in os.listdir(folder)]
    file = next(file for file in files if os.readlink(file).startswith("/memfd:verbena "))
    before = os.stat(file).st_blocks
    assert len(fabrics(host)) == 1
    assert os.stat(file).st_blocks == before


def test_watch_gives_rates(host):
    _, client = endless_rping(host)
    watcher = host.start_plain("verbena", "stat", "--watch", "--json")
    watcher.wait_for_output(r".*\n.*\n")
    looks = [json.loads(line)["fabrics"][0]["processes"] for line in watcher.output.splitlines()[:2]]
    first, second = (process for look in looks for process in look if process["pid"] == client.pid)
    grown = second["counters"]["requests"] - first["counters"]["requests"]
    assert first["rates"]["requests"] == 0 < second["rates"]["requests"] <= grown
    assert 0 < second["qps"][0]["rates"]["request_bytes"]
    host.start_plain("verbena", "stat", "--watch").wait_for_output(r"requests \d+ \(\d+/s\)")


def test_two_fabrics_are_told_apart(host):
    for address in "127.0.0.2", "127.0.0.3":
        host.start("rping", "-s", "-a", address, options=["--address", address]).wait_until_blocked()
    assert sorted(fabric["addresses"] for fabric in fabrics(host)) == [["127.0.0.2"], ["127.0.0.3"]]
    chosen = json.loads(command(host, "stat", "--json", "--address", "127.0.0.3"))["fabrics"]
    assert [fabric["addresses"] for fabric in chosen] == [["127.0.0.3"]]
    assert "choose one with --fabric or --address" in command(host, "fault", "port-down", status=1)
    command(host, "fault", "port-down", "--address", "127.0.0.3")
    assert [fabric["addresses"] for fabric in fabrics(host) if fabric["ports_down"] == ["verbena0"]] == [["127.0.0.3"]]


def test_a_switched_socket(host):
    switched = {"options": ["--sockets", "--sockets-after", "0"]}
    port = host.free_port()
    pinger = f"""import socket, time
listener = socket.create_server(("127.0.0.1", {port}))
client = socket.create_connection(("127.0.0.1", {port}))
server = listener.accept()[0]
while client.send(b"ping") and server.recv(4):
    time.sleep(0.001)"""
    program = host.start("/usr/bin/python3", "-c", pinger, **switched)
    (sending,) = wait_until(lambda: [each for each in process_of(host, program)["sockets"] if each["rdma_sent"]],
                            lambda: "the move")
    assert sending["peer"] == f"127.0.0.1:{port}"
    assert sending["qp"] in [qp["number"] for qp in process_of(host, program)["qps"]]
    assert sending["local"] in command(host, "stat")


def test_doctor(host):
    report = command(host, "doctor")
    assert "ok     shared memory" in report and "broken" not in report
    one_processor = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    denied = host.start_plain("deny_cross_memory", *one_processor, "verbena", "doctor").finish()
    assert "slow   process_vm_writev" in denied and "--cap-add SYS_PTRACE" in denied
    assert "slow   more than one processor" in denied
    assert "see ulimit -f" in host.start_plain("prlimit", "--fsize=1000000", "verbena", "doctor").finish(1)
    mistyped = host.start_plain("verbena", "doctor", env={"VERBENA_MAP": "sometimes"})
    assert "VERBENA_MAP is 'sometimes'" in mistyped.finish(1)
