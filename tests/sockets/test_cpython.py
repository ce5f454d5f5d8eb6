"""CPython's own tests give the same results with the switch as without."""
from xml.etree import ElementTree

import pytest

from switched import Role

# A network namespace does not confine these families, and the switch has nothing to do with them.
OTHER_FAMILIES = ["*VSOCK*", "*QIPCRTR*", "*Bluetooth*", "*LinuxKernelCryptoAPI*"]


def start_suite(role, suite):
    ignored = [f"--ignore={pattern}" for pattern in OTHER_FAMILIES]
    return role.start("/usr/bin/python3", "-m", "test", "--verbose3", f"--junit-xml={role.log}.xml", *ignored, suite)


def results_of(role):
    cases = ElementTree.parse(f"{role.log}.xml").iter("testcase")
    return {case.get("name"): sorted({part.tag for part in case} & {"skipped", "failure", "error"}) for case in cases}


@pytest.mark.parametrize("suite, moves", [
    ("test_socket", True), ("test_selectors", False), ("test_epoll", False), ("test_asyncio.test_streams", False),
    ("test_asyncio.test_sock_lowlevel", True), ("test_asyncio.test_sendfile", False)])
def test_same_results(host, suite, moves):
    host.need_namespace()  # The suites look names up, so they run only where nothing but loopback exists.
    roles = Role(host, "plain", False), Role(host, "switched", options=["--sockets", "--sockets-after", 0])
    for program in [start_suite(role, suite) for role in roles]:
        program.wait(timeout=300)
    plain, switched = map(results_of, roles)
    assert [] in plain.values()
    assert switched == plain
    assert roles[1].records("moved") or not moves
