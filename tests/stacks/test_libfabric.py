"""libfabric's verbs provider, alone and under the two that make reliable datagrams of it."""
import re

import pytest
from cluster import SERVER
from harness import wait_until

CONTROL_PORT = 47592
ITERATIONS = 10
SIZES = {"64": 64, "256": 256, "1k": 1 << 10, "4k": 4 << 10, "64k": 64 << 10, "1m": 1 << 20}
ENDPOINTS = [("verbs", "msg"), ("verbs", "dgram"), ("verbs;ofi_rxm", "rdm"), ("verbs;ofi_rxd", "rdm")]


def test_fi_info_offers_every_kind_of_endpoint(cluster):
    output = cluster.start(SERVER, "fi_info", "-p", "verbs").finish()
    offers = re.findall(r"provider: (\S+)\n.*\n +domain: verbena0\S*\n.*\n +type: FI_EP_(\w+)", output)
    assert {(provider, kind.lower()) for provider, kind in offers} == set(ENDPOINTS)


@pytest.mark.parametrize("provider, endpoint", ENDPOINTS)
def test_fi_pingpong(cluster, provider, endpoint):
    command = ["stdbuf", "-oL", "fi_pingpong", "-c", "-p", provider, "-e", endpoint, "-I", ITERATIONS]
    ends = finishers = cluster.start_pair(command, CONTROL_PORT)
    if provider == "verbs;ofi_rxm":
        # The first to finish disconnects. If rxm at the other end sees that before it polls, it destroys its QP with
        # the farewell's completion unread, and then fails or waits for ever. An adapter allows the same race.
        finishers = [wait_until(lambda: next((end for end in ends if end.process.poll() == 0), None), lambda: "an end")]
    for end in finishers:
        end.finish()

    port_mtu = 1024 if cluster.has_two_fabrics else 4096
    sizes = {name: size for name, size in SIZES.items() if endpoint != "dgram" or size <= port_mtu}
    for end in ends:
        assert re.findall(rf"(?m)^(\w+) +{ITERATIONS} +={ITERATIONS} ", end.output) == list(sizes)
    cluster.assert_carried(len(finishers) * ITERATIONS * sum(sizes.values()), senders=len(finishers))
