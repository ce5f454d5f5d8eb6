"""CPython's own tests give the same results with the switch, moving every connection at once, as without it."""
import warnings
from xml.etree import ElementTree

import pytest

from switched import Role

# A network namespace does not confine these families, and the switch has nothing to do with them.
OTHER_FAMILIES = [f"--ignore=*{name}*" for name in ["VSOCK", "QIPCRTR", "Bluetooth", "LinuxKernelCryptoAPI"]]


def results_of(roles, *arguments):
    """For each role, the outcome of each test: an empty list if it has passed."""
    programs = [role.start("/usr/bin/python3", "-m", "test", "--verbose3", f"--junit-xml={role.log}.xml",
                           "--timeout=240", *OTHER_FAMILIES, *arguments) for role in roles]
    for program in programs:
        program.wait(timeout=300)
        assert "Timeout (0:" not in program.output, "a test hangs; its threads' stacks are in the output"
    return [{case.get("name"): sorted({part.tag for part in case} & {"skipped", "failure", "error"})
             for case in ElementTree.parse(f"{role.log}.xml").iter("testcase")} for role in roles]


@pytest.mark.parametrize("suite", ["test_socket", "test_selectors", "test_asyncio.test_streams"])
def test_same_results(host, suite):
    host.need_namespace()  # The suites look names up, so they run only where nothing but loopback exists.
    roles = Role(host, "plain", False), Role(host, "switched", options=["--sockets", "--sockets-after", 0])
    plain, switched = results_of(roles, suite)
    assert [] in plain.values() and switched.keys() == plain.keys()

    # Some of the tests race against the clock, and on a busy machine lose now and then on either side.
    if differing := [name for name in plain if switched[name] != plain[name]]:
        warnings.warn(f"run again: {differing}")
        plain, switched = results_of(roles, *(f"--match={name}" for name in differing), suite)
    assert switched and switched == plain
    assert roles[1].records("moved") or suite != "test_socket"  # The others hardly wait for a move.
