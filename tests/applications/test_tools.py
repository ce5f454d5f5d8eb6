"""The tools by which people look for an adapter, and Prometheus's node exporter."""
import re

import pytest
from harness import wait_until
from sides import Side, need


@pytest.fixture
def side(host):
    return Side(host, [])


def test_ibstat(side):
    need("ibstat")
    guid = re.search(r"node_guid:\s+(\S+)", side.run("ibv_devinfo"))[1].replace(":", "")
    output = side.run("ibstat")
    assert output.startswith("CA 'verbena0'\n")
    for line in f"Node GUID: 0x{guid}", "State: Active", "Physical state: LinkUp", "Rate: 100", "Link layer: Ethernet":
        assert f"\t{line}\n" in output


def test_ibstatus_shows_each_device_as_it_is_now(host):
    need("ibstatus")
    side = Side(host, ["--devices", 2])
    side.keep_fabric()
    host.start_plain("verbena", "fault", "port-down", "--device", "verbena1").finish()
    states = re.findall(r"(?s)device '(\w+)' port 1.*?\tstate:\s+\d: (\w+)", side.run("ibstatus"))
    assert states == [("verbena0", "ACTIVE"), ("verbena1", "DOWN")]


def test_lstopo(side):
    need("lstopo-no-graphics")
    assert 'OpenFabrics "verbena0"' in side.run("lstopo-no-graphics")


def test_the_node_exporter_reports_traffic(host, side):
    need("prometheus-node-exporter", "curl")
    host.need_namespace()
    side.keep_fabric()
    host.start_plain("verbena", "sysfs", "sys").finish()
    host.start_plain("verbena", "sysfs", "--watch", "sys")
    host.start_plain("prometheus-node-exporter", "--path.sysfs=sys", "--web.listen-address=127.0.0.1:9100",
                     "--collector.disable-defaults", "--collector.infiniband").wait_for_tcp_port(9100)
    command = ["ibv_rc_pingpong", "-g", 0, "-n", 100, "-s", 1000]
    host.run_pair(command, [*command, "127.0.0.1"], tcp_port=18515)

    def metrics():
        return host.start_plain("curl", "--silent", "--noproxy", "*", "http://127.0.0.1:9100/metrics").finish()
    sent = 'node_infiniband_port_data_transmitted_bytes_total{device="verbena0",port="1"} 200000\n'
    wait_until(lambda: sent in metrics(), lambda: sent)
    assert 'node_infiniband_state_id{device="verbena0",port="1"} 4\n' in metrics()
