"""rdma-core's example programs. Those that go further into connection management are in test_connections.py."""
import re

import pytest
from harness import is_on_wire, owning

ITERATIONS = 200


def test_ibv_devices(host):
    assert re.search(r"verbena0\s+025642[0-9a-f]{10}\n", host.run("ibv_devices"))


@pytest.mark.parametrize("link_layer, lid", [("Ethernet", 0), ("InfiniBand", 1)])
def test_ibv_devinfo(host, link_layer, lid):
    output = host.run("ibv_devinfo", "-v", options=["--link-layer", link_layer.lower()])
    for line in [r"hca_id:\s+verbena0", r"state:\s+PORT_ACTIVE", r"active_mtu:\s+4096", r"atomic_cap:\s+ATOMIC_HCA",
                 rf"link_layer:\s+{link_layer}", rf"port_lid:\s+{lid}\n", r"GID\[  0\]:.*ffff:(127.0.0.1|7f00:0001)"]:
        assert re.search(line, output), line
    assert "verbena:" not in output


def check_pingpong(host, kind, flags, **how):
    port = host.free_port()
    command = [f"ibv_{kind}_pingpong", "-d", "verbena0", "-p", port, "-n", ITERATIONS, *flags.split()]
    for output in host.run_pair(command, [*command, "127.0.0.1"], tcp_port=port, **how):
        assert ("success" if kind == "xsrq" else f"{ITERATIONS} iters in") in output
        assert "invalid data" not in output
        assert "verbena:" not in output


@pytest.mark.parametrize("kind, flags", [
    ("rc", ""), ("rc", "-e"), ("rc", "-c -s 65536"), ("rc", "-N"), ("rc", "-t"), ("rc", "-o"), ("rc", "-O -o -P"),
    ("uc", ""), ("uc", "-e"), ("uc", "-c -s 65536"),
    ("ud", ""), ("ud", "-e"), ("ud", "-c"),
    ("srq", ""), ("srq", "-e"), ("srq", "-c"),
    ("xsrq", ""), ("xsrq", "-e")])
def test_pingpong(host, kind, flags):
    check_pingpong(host, kind, f"-g 0 {flags}")


@pytest.mark.parametrize("index", [1, 3])
def test_pingpong_with_a_hard_coded_gid_index(host, index):
    check_pingpong(host, "rc", f"-g {index}")


@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq", "xsrq"])
def test_pingpong_by_lid(host, kind):
    check_pingpong(host, kind, "", options=["--link-layer", "infiniband"])


@pytest.mark.skipif(is_on_wire(), reason="a networked fabric keeps the addresses that it has bound")
def test_ibv_asyncwatch_sees_an_address_come_and_go(host):
    watcher = host.start("stdbuf", "-oL", "ibv_asyncwatch", "-d", "verbena0")
    watcher.wait_for_output("verbena0: async event FD")
    host.ip("address add 10.1.2.3/32 dev lo")
    watcher.wait_for_output(r"IBV_EVENT_GID_CHANGE \(18\), port 1")
    host.ip("address del 10.1.2.3/32 dev lo")
    watcher.wait_for_output(r"(?s)IBV_EVENT_GID_CHANGE.*IBV_EVENT_GID_CHANGE")


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("way", ["mapped", "cross-memory", "memory-file", "owner-copies"])
def test_rping(host, address, way):
    launcher = {"memory-file": ["deny_cross_memory"],
                "owner-copies": ["deny_cross_memory", "--and-descriptors"]}.get(way, [])
    command = [*launcher, "rping", "-a", address, "-C", 10, "-S", 20_000, "-V", "-v"]
    options = ["--map", "always" if way == "mapped" else "never", *owning(address)]
    for output in host.run_pair([*command, "-s"], [*command, "-c"], options=options):
        assert re.findall(r"ping data: rdma-ping-(\d+)", output) == [str(number) for number in range(10)]
        assert "mismatch" not in output


def test_ucmatose(host):
    for output in host.run_pair(["ucmatose", "-b", "127.0.0.1", "-c", 4], ["ucmatose", "-s", "127.0.0.1", "-c", 4]):
        assert "data transfers complete" in output
        assert "return status 0" in output


def test_rdma_server_and_rdma_client(host):
    server, client = host.run_pair(["rdma_server", "-s", "127.0.0.1"], ["rdma_client", "-s", "127.0.0.1"])
    assert server == "rdma_server: start\nrdma_server: end 0\n"
    assert client == "rdma_client: start\nrdma_client: end 0\n"
