"""Faults on demand, as real programs see them."""
import os
import re
import signal
import time

import pytest
from commands import RPING, command, fabrics, process_of
from harness import wait_until


def watch_events(host):
    watcher = host.start("stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for_output("async event FD")
    return watcher


def counters_after_rping(host, fault, size=20_000):
    """Of the client, which has checked the data of 50 pings and is still running."""
    server = host.start(*RPING, "-s", "-S", size, options=["--fault", fault])
    server.wait_until_blocked()
    client = host.start(*RPING, "-c", "-S", size, options=["--fault", fault])
    wait_until(lambda: any(qp["counters"]["requests"] > 100 for qp in process_of(host, client)["qps"]), lambda: "pings")
    assert "mismatch" not in client.output
    return process_of(host, client)["counters"]


def test_running_port_goes_down_and_up(host):
    watcher = watch_events(host)
    command(host, "fault", "port-down")
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")
    os.kill(*host.agents(), signal.SIGKILL)  # The next agent still knows that the port is down.
    assert "PORT_DOWN" in host.run("ibv_devinfo")
    assert host.run("cat", "/sys/class/infiniband/verbena0/ports/1/state") == "1: DOWN\n"
    command(host, "fault", "port-up")
    watcher.wait_for_output("IBV_EVENT_PORT_ACTIVE")
    assert "PORT_ACTIVE" in host.run("ibv_devinfo")


def test_running_device_is_removed(host):
    watcher = watch_events(host)
    server = host.start(*RPING, "-s")
    server.wait_until_blocked()
    bystander = host.start("ibv_rc_pingpong", "-g", 0, "-p", port := host.free_port())  # It keeps the fabric alive.
    bystander.wait_for_tcp_port(port)
    command(host, "fault", "remove-device")
    watcher.wait_for_output(r"IBV_EVENT_DEVICE_FATAL.*\n.*ibv_get_async_event failed with EIO")
    server.wait_for_output("cma detected device removal")
    assert fabrics(host)[0]["devices_removed"] == ["verbena0"]
    assert "has removed device" in host.run("ibv_devinfo", status=1)


def endless_pingpong(host):
    """A server, its client, and the number of the client's QP, once data flows."""
    port = host.free_port()
    pingpong = ["ibv_rc_pingpong", "-g", 0, "-p", port, "-n", 10**9, "-e"]
    server = host.start(*pingpong)
    server.wait_for_tcp_port(port)
    client = host.start(*pingpong, "127.0.0.1")
    (qp,) = wait_until(lambda: [qp for qp in process_of(host, client)["qps"] if qp["counters"]["requests"]],
                       lambda: "pings")
    return server, client, qp["number"]


def test_running_qp_fails(host):
    _, client, number = endless_pingpong(host)
    command(host, "fault", "qp-error", hex(number))
    assert "Work Request Flushed Error (5)" in client.finish(1)


def test_running_path_is_cut(host):
    server, client, number = endless_pingpong(host)
    command(host, "fault", "path-cut", number)
    wait_until(lambda: "transport retry counter exceeded (12)" in server.output + client.output, lambda: "the failure")


@pytest.mark.parametrize("words, reason", [
    (["qp-error", "0x123"], "there is no QP 0x123"), (["path-cut", "twelve"], "must be a number of 24 bits"),
    (["port-down", "--device", "mlx5_0"], "must be one of verbena0"), (["port-up", "--fabric", "other"], "no program")])
def test_what_is_not_there_is_named(host, words, reason):
    watch_events(host)
    assert reason in command(host, "fault", *words, status=1)


@pytest.mark.parametrize("fault, counter", [
    ("loss=5%", "dropped_on_purpose"), ("corrupt=5%", "dropped_icrc"), ("reorder=10%", "responses_missed")])
def test_rping_keeps_its_data_on_a_bad_network(host, fault, counter):
    counters_after_rping(host, fault)
    assert sum(process["counters"][counter] for process in fabrics(host)[0]["processes"]) > 0


def test_delay_holds_each_packet(host):
    latency = ["ib_send_lat", "-F", "-x", 0, "-n", 10, "-p", port := host.free_port()]
    _, output = host.run_pair(latency, [*latency, "127.0.0.1"], port, options=["--fault", "delay=20ms"])
    least = float(re.search(r"(?m)^ 2 +10 +([\d.]+)", output)[1])
    assert least > 15_000


def test_the_nth_request_fails(host):
    port = host.free_port()
    pingpong = ["ibv_rc_pingpong", "-g", 0, "-p", port, "-e"]
    host.start(*pingpong).wait_for_tcp_port(port)
    output = host.run(*pingpong, "127.0.0.1", options=["--fault", "fail=7:RNR_RETRY_EXC_ERR"], status=1)
    assert "Failed status RNR retry counter exceeded (13)" in output and "request 7 of the process" in output


def test_a_lost_req_is_sent_again(host):
    server = host.start(*RPING, "-s", "-C", 1)
    server.wait_until_blocked()
    start = time.monotonic()
    output = host.run(*RPING, "-c", "-C", 1, "-v", options=["--fault", "lose-cm=REQ"])
    assert "is lost" in output and "ping data" in output
    assert time.monotonic() - start > 4  # The RDMA CM's time-out.


def test_data_makes_up_for_a_lost_rtu(host):
    server = host.start(*RPING, "-s", "-C", 1)
    server.wait_until_blocked()
    output = host.run(*RPING, "-c", "-C", 1, "-v", options=["--fault", "lose-cm=rtu"])
    assert "is lost" in output and "ping data" in output
