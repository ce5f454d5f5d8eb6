"""rdma-core's programs that go deep into connection management, and Verbena's own examples.

Several exit with 0 whatever has happened, so all are judged by what they print.
"""
import os
import re
from pathlib import Path

import pytest
from harness import is_on_wire, owning

EXAMPLES = Path(os.environ["TEST_BUILD_DIR"]) / "examples"
LINK_LAYERS = pytest.mark.parametrize("options", [[], ["--link-layer", "infiniband"]], ids=["ethernet", "infiniband"])


def assert_transfers_complete(outputs):
    for output in outputs:
        assert "data transfers complete" in output
        assert "return status 0" in output
        assert not re.search("fail|error|verbena:", output)


def pings(output):
    return [int(number) for number in re.findall(r"ping data: rdma-ping-(\d+)", output)]


@LINK_LAYERS
@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_udaddy(host, address, options):
    assert_transfers_complete(host.run_pair(["udaddy", "-b", address, "-c", 3], ["udaddy", "-s", address, "-c", 3],
                                            options=[*options, *owning(address)]))


def test_mckey(host):
    if is_on_wire():
        host.need_namespace()
    command = ["stdbuf", "-oL", "mckey", "-m", "239.0.0.1", "-b", "127.0.0.1"]
    receivers = [host.start(*command) for _ in range(2)]
    for receiver in receivers:
        receiver.wait_for_output("joined dgid: ::ffff:239.0.0.1")
    senders = [host.start(*command, "-s"), host.start(*command, "-s", "-o", "-m", "239.0.0.2")]
    assert_transfers_complete(program.finish() for program in [*senders, *receivers])


@pytest.mark.parametrize("connections", [1, 2000])
def test_cmtime(host, connections):
    server = host.start("stdbuf", "-oL", "cmtime", "-b", "127.0.0.1")
    server.wait_until_blocked()
    output = host.run("cmtime", "-s", "127.0.0.1", "-c", connections)
    for step in ["resolve addr", "resolve route", "create qp", "connect", "disconnect", "destroy"]:
        assert re.search(rf"^{step} *: +\d", output, re.MULTILINE)
    assert not re.search("failure|failing|event:|ERROR", output + server.output)


@LINK_LAYERS
@pytest.mark.parametrize("transport", ["r", "x"])
def test_rdma_xserver_and_rdma_xclient(host, transport, options):
    server, client = host.run_pair(["rdma_xserver", "-c", transport],
                                   ["rdma_xclient", "-c", transport, "-s", "127.0.0.1"], options=options)
    assert server == "rdma_xserver: start\nrdma_xserver: end 0\n"
    assert client == "rdma_xclient: start\nrdma_xclient: end 0\n"


@pytest.mark.parametrize("flags", ["-m", "-t 32 -a 14", "-P ib"])
def test_ucmatose(host, flags):
    command = ["ucmatose", "-c", 4, *flags.split()]
    outputs = host.run_pair([*command, "-b", "127.0.0.1"], [*command, "-s", "127.0.0.1"])
    assert_transfers_complete(outputs)
    assert all(("migrating to new event channel" in output) == (flags == "-m") for output in outputs)


def test_ucmatose_with_gids_for_addresses(host):
    assert_transfers_complete(host.run_pair(["ucmatose", "-f", "gid", "-b", "::1"],
                                            ["ucmatose", "-f", "gid", "-s", "::1"], options=owning("::1")))


@LINK_LAYERS
def test_rping_with_its_own_qp(host, options):
    command = ["rping", "-q", "-a", "127.0.0.1", "-C", 5, "-V", "-v"]
    for output in host.run_pair([*command, "-s"], [*command, "-c"], options=options):
        assert pings(output) == list(range(5))


def test_persistent_rping_server(host):
    command = ["rping", "-a", "127.0.0.1", "-C", 2, "-V", "-v"]
    server = host.start("stdbuf", "-oL", *command, "-s", "-P")
    server.wait_until_blocked()
    for _ in range(50):
        assert pings(host.run(*command, "-c")) == [0, 1]
    server.wait_for_output(r"(?s)(DISCONNECT EVENT.*?){50}")
    assert sorted(pings(server.output)) == [0] * 50 + [1] * 50


def test_a_host_outside_the_fabric_is_named(host):
    host.ip("link add near type veth peer name far")
    host.ip("address add 10.7.0.1/24 dev near")
    host.ip("link set near up")
    beyond, nowhere = (host.start("rping", "-c", "-a", address) for address in ["10.7.0.2", "10.8.0.1"])
    assert beyond.wait() != 0 and nowhere.wait() != 0
    assert "RDMA_CM_EVENT_ADDR_ERROR, error -19" in beyond.output
    assert re.search("reaches 10.7.0.2 from 10.7.0.1, but the fabric has no address there: .*--address" if is_on_wire()
                     else "10.7.0.2 is no address of this fabric, which is host-only: .*--address", beyond.output)
    assert "rdma_resolve_addr: Network is unreachable" in nowhere.output


def test_hello_rdma(host):
    server, client = host.run_pair(*([EXAMPLES / "hello_rdma", role, "127.0.0.1"] for role in ["server", "client"]))
    assert server == "The client wrote: Hello, RDMA!\n"
    assert client == "The write ended with: success\n"


def test_the_examples_of_the_infiniband_cm(host):
    assert "rejected with reason 8" in host.run(EXAMPLES / "ib_cm_client", status=1)
    server = host.start(EXAMPLES / "ib_cm_server")
    server.wait_for_output("listening")
    assert host.run(EXAMPLES / "ib_cm_client") == "echoed: Hello, InfiniBand CM!\ndisconnected\n"
    assert server.finish() == "listening\nechoing: Hello, InfiniBand CM!\ndisconnected\n"
