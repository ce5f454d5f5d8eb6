"""UCX's rc_verbs and ud_verbs transports, and its connections through the RDMA CM."""
import re
import signal

import pytest
from cluster import ADDRESSES, CLIENT, SERVER
from harness import TIMEOUT

CONTROL_PORT = 13337
ITERATIONS = 100
RC = {"UCX_TLS": "rc_verbs,ud_verbs:aux"}  # The datagrams only set connections up.
UD = {"UCX_TLS": "ud_verbs"}


def test_ucx_info_lists_the_device(cluster):
    output = cluster.start(SERVER, "ucx_info", "-d").finish()
    assert re.findall(r"Transport: (\w+)\n# +Device: verbena0:1", output) == ["rc_verbs", "ud_verbs"]
    assert "Connection manager: rdmacm" in output


def run_perftest(cluster, test, size, *flags, env=None):
    command = ["ucx_perftest", "-t", test, "-s", size, "-n", ITERATIONS, "-w", 1, "-f", *flags]
    server, client = (end.finish() for end in cluster.start_pair(command, CONTROL_PORT, env=env))
    assert re.search(rf"(?m)^ +{ITERATIONS} +[\d.]+ ", client)
    # UCX repeats what UD loses, also to a peer that has just gone.
    assert not re.search("ERROR|WARN|verbena: (?!.*was dropped)", server + client)
    cluster.assert_carried(ITERATIONS * size, senders=1)


@pytest.mark.parametrize("transport, test, layout, size", [
    ("rc_verbs", "am_lat", "short", 8),
    ("rc_verbs", "put_bw", "zcopy", 100_000),
    ("rc_verbs", "get", "zcopy", 100_000),
    ("rc_verbs", "fadd", "short", 8),
    ("ud_verbs", "am_lat", "short", 8),
    ("ud_verbs", "am_bw", "bcopy", 1000),
])
def test_one_transport(cluster, transport, test, layout, size):
    run_perftest(cluster, test, size, "-x", transport, "-d", "verbena0:1", "-D", layout)


@pytest.mark.parametrize("transports, test, size, flags", [
    pytest.param(RC, "tag_bw", 300_000, [], id="rc-tag_bw"),
    pytest.param(RC, "tag_lat", 8, [], id="rc-tag_lat"),
    pytest.param(RC, "tag_lat", 8, ["-E", "sleep"], id="rc-tag_lat-sleeping"),
    pytest.param(UD, "tag_bw", 100_000, [], id="ud-tag_bw"),
])
def test_protocols(cluster, transports, test, size, flags):
    run_perftest(cluster, test, size, *flags, env=transports)


@pytest.mark.parametrize("transports, flags", [
    pytest.param(RC, [], id="rc-tags"),
    pytest.param(RC, ["-A"], id="rc-active-messages"),
    pytest.param(UD, [], id="ud-tags"),
])
def test_io_demo_checks_its_data(cluster, transports, flags):
    smallest, largest = 1000, 200_000
    settings = {**transports, "UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"}
    command = ["io_demo", "-q", "-d", f"{smallest}:{largest}", *flags]
    server = cluster.start(SERVER, *command, env=settings)
    server.wait_for_output("started listener")
    client = cluster.start(CLIENT, *command, "-o", "read,write", "-w", 8, "-i", ITERATIONS, "-c", 1, "-n", TIMEOUT,
                           ADDRESSES[SERVER], env=settings)
    assert "Client exit with status 'OK'" in client.finish()
    server.process.send_signal(signal.SIGINT)
    assert not re.search("ERROR|WARN", server.finish() + client.output)
    cluster.assert_carried(ITERATIONS * smallest)
