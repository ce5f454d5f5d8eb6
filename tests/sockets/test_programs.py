"""rdma-core's rsocket programs, and the switch as the command sets it up."""
import filecmp
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import wait_until
from switched import LOOPBACK, TWO_HOSTS, Ends, Role, on_two_hosts, random_file

BUILD = Path(os.environ["TEST_BUILD_DIR"])
SWITCH = BUILD / "lib" / "verbena" / "libverbena-sockets.so"


def assert_rstream_ran(output):
    assert re.search(r"(?m)^custom( +\S+){6} +[\d.]+$", output)
    assert not re.search("fail|error|verbena:", output)


@pytest.mark.parametrize("flags", ["-T b", "-T n", "-T a", "-T r", "-T f", "-T b -S 300000 -I 5", "-T b -k 60"])
def test_rstream(host, flags):
    port = host.free_port()
    command = ["rstream", "-p", port, "-T", "v", "-S", 1000, "-C", 4, "-I", 50, *flags.split()]
    server = host.start(*command, "-b", LOOPBACK)
    server.wait_for_tcp_port(port)
    assert_rstream_ran(host.run(*command, "-s", LOOPBACK))
    assert_rstream_ran(server.finish())


def test_rcopy(host):
    host.need_namespace()  # It listens on every address.
    original = random_file(host.folder / "original", 5_000_001)
    server = host.start("rcopy")
    server.wait_for_tcp_port(7427)
    for name in ["first", "second"]:
        assert "5000001 bytes in" in host.run("rcopy", original, f"{LOOPBACK}:{name}")
        assert filecmp.cmp(original, host.folder / name, shallow=False)


def test_a_program_that_uses_the_verbs_itself(host):
    """The switch must take none of its locks for the device's own calls. A build that checks the order aborts if so."""
    command = ["rping", "-a", LOOPBACK, "-C", 3, "-V", "-v"]
    for output in host.run_pair([*command, "-s"], [*command, "-c"], options=["--sockets"]):
        assert re.findall(r"ping data: rdma-ping-(\d+)", output) == ["0", "1", "2"]


def exported_names(library):
    listing = subprocess.run(["nm", "--dynamic", "--defined-only", library], check=True, text=True, capture_output=True)
    return {name.split("@")[0] for _, kind, name in map(str.split, listing.stdout.splitlines()) if kind != "A"}


def test_the_switch_exports_no_name_that_a_program_could_have_for_its_own():
    known = subprocess.run(["/sbin/ldconfig", "--print-cache"], check=True, text=True, capture_output=True)
    stood_in_for = set().union(*map(exported_names, re.findall(r"\tlib(?:c|uring)\.so\.\d .* (/.*)", known.stdout)))
    stood_in_for |= {"pidfd_spawn", "pidfd_spawnp"}  # From glibc 2.39 on.
    assert {"read", "fcntl64", "sendfile64"} <= exported_names(SWITCH) - {"verbena_descriptor_keeper"} <= stood_in_for


def test_the_command_says_when_a_program_cannot_load_the_switch(host):
    assert "is statically linked" in host.run("/sbin/ldconfig", "--version", options=["--sockets"])


def test_the_switch_loads_no_library_while_the_process_exits(host):
    """The dynamic linker would run the constructors of a finished library again."""
    library = BUILD / "tests" / "sockets" / "libtalking_destructor.so"
    options = ["--sockets=all", "--no-device", "--sockets-after", "0"]
    assert host.run("sh", "-c", 'LD_PRELOAD=$LD_PRELOAD:$0 exec /bin/true', library, options=options) == (
        "constructed\nread x\n")


def converse(ends, port, address=LOOPBACK, source=None, before=()):
    """rstream on ordinary sockets, checking every byte."""
    command = ["rstream", "-T", "s", "-T", "b", "-T", "v", "-p", port, "-S", 2000, "-C", 1, "-I", 3000]
    server = ends.server.serve(port, *command, "-b", address)
    assert_rstream_ran(ends.client.run(*before, *command, "-s", address, *(["-b", source] if source else [])))
    assert_rstream_ran(server.finish())


def assert_stays_on_tcp(ends, reason, **how):
    """On a busy machine a short run can end before the switch has found its reason, so it is repeated."""
    def reasons():
        return ends.client.reasons() + ends.server.reasons()

    def attempt():
        converse(ends, ends.server.host.free_port(), **how)
        for role in (ends.server, ends.client):
            assert role.carried_by("tcp") > role.carried_by("rdma") == 0
        return reason in reasons()
    wait_until(attempt, lambda: f"{reason!r} among: {reasons()}")


def test_a_connection_within_a_fabric_moves(host):
    ends = Ends(Role(host, "server"), Role(host, "client"))
    ends.check(lambda: converse(ends, host.free_port()))


def test_a_connection_to_another_fabric_of_this_host_stays(host):
    ends = Ends(Role(host, "server"), Role(host, "client", options=["--sockets", "--fabric", f"{host.fabric}-other"]))
    assert_stays_on_tcp(ends, "the peer has no switch")


def test_an_address_that_comes_later_is_followed(host):
    ends = Ends(Role(host, "server"), Role(host, "client"))
    keeper = host.start("rping", "-s", "-a", LOOPBACK)  # The fabric is older than the address.
    keeper.wait_until_blocked()
    host.ip("address add 10.9.0.1/32 dev lo")
    ends.check(lambda: converse(ends, host.free_port(), "10.9.0.1"))


def test_without_a_device_a_connection_stays(host):
    if list(Path("/sys/class/infiniband").glob("*")):
        pytest.skip("this host has an RDMA adapter")
    ends = Ends(*(Role(host, name, options=["--sockets", "--no-device"]) for name in ("server", "client")))
    assert_stays_on_tcp(ends, "no RDMA device")


INSTALL_FILTER_AND_EXEC = """
import ctypes, os, struct, sys
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
prctl = ctypes.CDLL(None).prctl
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 22, 38
assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
assert prctl(PR_SET_SECCOMP, 2, struct.pack("HP", 1, ctypes.addressof(allow_all))) == 0
os.execvp(sys.argv[1], sys.argv[1:])"""


def test_a_program_that_inherits_a_sandbox_is_left_alone_unless_the_command_was_in_it_too(host):
    confined = ["/usr/bin/python3", "-c", INSTALL_FILTER_AND_EXEC]
    ends = Ends(Role(host, "server"), Role(host, "client"))
    converse(ends, host.free_port(), before=confined)
    assert ends.server.carried_by("tcp") > ends.server.carried_by("rdma") == 0
    assert ends.client.records("closed") == []
    ends = Ends(Role(host, "second server"), Role(host, "second client"))
    command = ["verbena", "run", "--sockets", "--sockets-log", ends.client.log, "--"]
    ends.check(lambda: converse(ends, host.free_port(), before=[*confined, *command]))


@pytest.mark.parametrize("version, file, tight, ample", [
    ("0::", "memory.max", 64 << 20, "max"), ("0::", "pids.max", 20, 1000),
    (":memory:", "memory/memory.limit_in_bytes", 64 << 20, 1 << 30), (":pids:", "pids/pids.max", 20, "max")])
def test_a_connection_stays_near_a_limit_of_the_control_group(host, version, file, tight, ample):
    host.need_namespace()
    if version not in Path("/proc/self/cgroup").read_text():
        pytest.skip("this host has no such control group")

    def limited_to(value):
        script = f"""mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory /sys/fs/cgroup/pids &&
            echo {value} >/sys/fs/cgroup/{file} && exec "$@" """
        return ["unshare", "--map-current-user", "--mount", "--keep-caps", "sh", "-c", script, "sh"]
    assert_stays_on_tcp(Ends(Role(host, "server"), Role(host, "client")), "near one of its limits",
                        before=limited_to(tight))
    ends = Ends(Role(host, "second server"), Role(host, "second client"))
    ends.check(lambda: converse(ends, host.free_port(), before=limited_to(ample)))


def test_a_connection_to_a_distant_host_stays(host):
    host.need_namespace()
    if not os.access("/dev/net/tun", os.W_OK) or not (BUILD / "bench" / "delayed_link").exists():
        pytest.skip("it needs the benchmarks' delayed link, and the right to make a TUN device")
    addresses, port, log = ["192.0.2.1", "192.0.2.2"], 7000, host.folder / "client.jsonl"
    link = host.start_plain("unshare", "--map-root-user", BUILD / "bench" / "delayed_link", 1, *addresses)
    networks = link.wait_for_output(r"(\S+) (\S+)\n").groups()

    def start(end, options, *arguments):
        return host.start_plain(
            "nsenter", f"--target={link.pid}", "--user", "--preserve-credentials", f"--net={networks[end]}",
            "verbena", "run", "--sockets=all", "--address", addresses[end], *options, "--",
            "rstream", "-T", "s", "-T", "b", "-T", "v", "-p", port, "-S", 2000, "-C", 1, "-I", 100, *arguments)
    start(1, [], "-b", addresses[1]).wait_for_tcp_port(port)
    assert_rstream_ran(start(0, ["--sockets-log", log], "-s", addresses[1]).finish())
    assert re.search('"moves":0,.*"why":"the peer is far away', log.read_text())


def test_a_connection_between_hosts_moves_if_both_allow_it(host):
    ends = on_two_hosts(host)
    ends.check(lambda: converse(ends, host.free_port(), **TWO_HOSTS))


@pytest.mark.parametrize("scopes", [("--sockets", "--sockets=all"), ("--sockets=all", "--sockets")])
def test_a_connection_between_hosts_stays_if_one_does_not(host, scopes):
    assert_stays_on_tcp(on_two_hosts(host, *scopes), "the peer is outside the fabric", **TWO_HOSTS)
