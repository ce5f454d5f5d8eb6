"""The device's files under /sys and /dev."""
import ipaddress
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import read_or_empty, threads, wait_until

DEVICE = "/sys/class/infiniband/verbena0"
PORT = f"{DEVICE}/ports/1"
LIBRARY = Path(os.environ["TEST_BUILD_DIR"]) / "lib" / "verbena" / "libverbena-sysfs.so"


def python(host, code):
    return host.run("/usr/bin/python3", "-c", code)


def gids_in_sysfs(host):
    lines = re.findall(r"/gids/(\d+):(.*)", host.run("grep", "-r", "", f"{PORT}/gids"))
    gids = {int(index): ipaddress.ip_address(gid) for index, gid in lines}
    assert len(gids) == 32
    return {index: str(gid.ipv4_mapped or gid) for index, gid in gids.items() if not gid.is_unspecified}


def gids_in(devinfo):
    return {int(index): gid for index, gid in re.findall(r"GID\[ *(\d+)\]:\s+(?:::ffff:)?(\S+), RoCE v2", devinfo)}


def gids_by_verbs(host):
    return gids_in(host.run("ibv_devinfo", "-v"))


@pytest.mark.parametrize("link_layer", ["ethernet", "infiniband"])
def test_agrees_with_the_verbs(host, link_layer):
    options = ["--link-layer", link_layer]
    info = dict(re.findall(r"(?m)^\s*(\w+):\s+(.*)", host.run("ibv_devinfo", "-v", options=options)))

    def read(path):
        return host.run("cat", path, options=options).removesuffix("\n")

    for name in ["node_guid", "sys_image_guid", "fw_ver", "board_id"]:
        assert read(f"{DEVICE}/{name}") == info[name]
    assert read(f"{PORT}/link_layer") == info["link_layer"]
    assert read(f"{PORT}/cap_mask") == info["port_cap_flags"]
    assert int(read(f"{PORT}/lid"), 16) == int(info["port_lid"])
    assert int(read(f"{PORT}/sm_lid"), 16) == int(info["sm_lid"])
    assert (read(f"{PORT}/state"), info["state"]) == ("4: ACTIVE", "PORT_ACTIVE (4)")
    assert (read(f"{PORT}/rate"), info["active_width"], info["active_speed"]) == (
        "100 Gb/sec (4X EDR)", "4X (2)", "25.0 Gbps (32)")


def test_gids_follow_the_addresses_and_keep_their_indexes(host):
    host.ip("address add 10.0.0.1/32 dev lo")
    host.ip("address add 10.0.0.2/32 dev lo")
    expected = {0: "127.0.0.1", 1: "10.0.0.1", 2: "10.0.0.2", 3: "::1"}
    assert gids_in_sysfs(host) == expected
    assert host.agents() == []

    member = host.start("ibv_asyncwatch")
    member.wait_until_blocked()
    host.ip("address del 10.0.0.1/32 dev lo")
    del expected[1]
    assert gids_in_sysfs(host) == gids_by_verbs(host) == expected
    assert "Invalid argument" in host.run("cat", f"{PORT}/gid_attrs/types/1", status=1)

    os.kill(host.agents()[0], signal.SIGKILL)
    member.wait_until_blocked()
    assert gids_in_sysfs(host) == gids_by_verbs(host) == expected

    host.ip("address add 10.0.0.3/32 dev lo")
    assert gids_in_sysfs(host) == gids_by_verbs(host) == {**expected, 1: "10.0.0.3"}
    assert host.run("cat", f"{PORT}/gid_attrs/types/1", f"{PORT}/gid_attrs/ndevs/1") == "RoCE v2\nlo\n"


def test_a_new_agent_tells_no_gids_before_it_has_learned_the_old_indexes(host):
    host.ip("address add 10.0.0.1/32 dev lo")
    member = host.start("ibv_asyncwatch")
    member.wait_until_blocked()
    host.ip("address del 10.0.0.1/32 dev lo")
    expected = {0: "127.0.0.1", 2: "::1", 3: "127.0.0.1"}
    wait_until(lambda: gids_in_sysfs(host) == expected, lambda: "the GID to go")

    os.kill(member.pid, signal.SIGSTOP)
    wait_until(lambda: all("State:\tT" in read_or_empty(task / "status") for task in threads(member.pid)),
               lambda: "the member to stop")
    [old_agent] = host.agents()
    os.kill(old_agent, signal.SIGKILL)
    began = time.monotonic()
    newcomer = host.start("ibv_devinfo", "-v")
    wait_until(lambda: set(host.agents()) - {old_agent}, lambda: "a new agent")
    reader = host.start("cat", f"{PORT}/gids/1")
    time.sleep(0.1)  # For both to ask.
    os.kill(member.pid, signal.SIGCONT)
    gid, devinfo = reader.finish().strip(), newcomer.finish()
    if time.monotonic() - began >= 1:
        pytest.skip("the agent waits only a second for the member, and this machine took longer")
    assert ipaddress.ip_address(gid).is_unspecified
    assert gids_in(devinfo) == expected


def test_ordinary_tools_in_child_processes(host):
    script = """ls /sys/class/infiniband/*/device/net
                find /sys/class/infiniband_verbs -type f -name ibdev -exec cat {} +
                realpath /sys/class/infiniband/verbena0/ports/../ports//1/. /sys/class/infiniband/verbena0/device/net/..
                stat -c '%F %a' /dev/infiniband/uverbs0 /dev/infiniband/rdma_cm /sys/class/infiniband/verbena0/device
                test -r /dev/infiniband/uverbs0 -a -w /dev/infiniband/uverbs0
                test -d /sys/class/infiniband/../net
                ls -lRa /sys/class/infiniband >/dev/null"""
    assert host.run("sh", "-ec", script).splitlines() == [
        "lo", "verbena0", PORT, "/sys/devices/verbena/verbena0", *["character special file 666"] * 2,
        "symbolic link 777"]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_and_its_children_can_work_in_a_folder(host, shell):
    script = f"""cd {PORT}
                 /bin/pwd -P; cat state ../../board_id; echo gid_attrs/*; ls pkeys
                 cd -P ../../device; pwd; head -c 5 ../../../../etc/passwd; echo
                 ! touch new 2>/dev/null
                 cd -P ../..; /bin/pwd -P; test -d system; ls verbena ../class/infiniband/ | grep -c 0"""
    assert host.run(shell, "-ec", script).splitlines() == [
        PORT, "4: ACTIVE", "verbena", "gid_attrs/ndevs gid_attrs/types", "0", "/sys/devices/verbena/verbena0", "root:",
        "/sys/devices", "2"]


def test_entering_a_folder_leaves_nothing_behind(host):
    assert python(host, f"""
import glob, os
os.fchdir(os.open("{PORT}", os.O_RDONLY))
stand_in = os.readlink("/proc/self/cwd")
print(os.getcwd(), glob.glob("l?d"), os.path.exists(stand_in[:stand_in.index("/d/")]))
""") == f"{PORT} ['lid'] False\n"


@pytest.mark.parametrize("call, error", [
    ("open('/sys/class/infiniband/mlx5_0')", "ENOENT"),
    ("os.stat('/sys/class/infiniband_mad')", "ENOENT"),
    (f"os.stat('{PORT}/gids/32')", "ENOENT"),
    (f"os.stat('{PORT}/state/')", "ENOTDIR"),
    (f"os.listdir('{PORT}/state')", "ENOTDIR"),
    (f"open('{PORT}/state', 'w')", "EACCES"),
    (f"open('{PORT}')", "EISDIR"),
    (f"os.readlink('{PORT}')", "EINVAL"),
    (f"os.readlink('{DEVICE}/device/')", "EINVAL"),
    (f"os.open('{DEVICE}/device', os.O_NOFOLLOW)", "ELOOP"),
    (f"os.chdir('{PORT}/state')", "ENOTDIR"),
    (f"os.chdir('{PORT}'); open('passwd')", "ENOENT"),
    ("os.stat('x', dir_fd=os.open('/etc/passwd', os.O_RDONLY))", "ENOTDIR"),
    ("os.listdir(os.open('/etc/passwd', os.O_RDONLY))", "ENOTDIR")])
def test_errors(host, call, error):
    code = f"import errno, os\ntry: {call}\nexcept OSError as e: print(errno.errorcode[e.errno])"
    assert python(host, code) == error + "\n"


def test_the_calls_that_list_for_a_c_program(host):
    assert python(host, f"""
from ctypes import *
libc = CDLL(None)
class Glob(Structure):
    _fields_ = [("count", c_size_t), ("paths", POINTER(c_char_p)), ("rest", c_char * 64)]
found = Glob()
assert libc.glob(b"/sys/class/infiniband/*/ports/*/l?d", 0, None, byref(found)) == 0
print(*(path.decode() for path in found.paths[:found.count]))
entries = POINTER(c_void_p)()
count = libc.scandir(b"{PORT}/gid_attrs", byref(entries), None, libc.alphasort)
print(*(string_at(entry + 19).decode() for entry in entries[:count]))
libc.fopen.restype = c_void_p
line = create_string_buffer(20)
libc.fgets(line, 20, c_void_p(libc.fopen(b"{PORT}/pkeys/0", b"re")))
print(line.value.decode(), end="")
""") == f"{PORT}/lid\n. .. ndevs types\n0xffff\n"


def test_other_files_are_created_as_asked(host):
    assert python(host, "import os; os.umask(0); print(oct(os.fstat(os.open('new', os.O_CREAT, 0o642)).st_mode))") == (
        "0o100642\n")


def test_the_library_exports_only_libc_calls_and_needs_only_libc():
    def output_of(*command):
        return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout

    def exports(library):
        return set(re.findall(r"(?m)^\w+ [^A] ([^@\n]+)", output_of("nm", "--dynamic", "--defined-only", library)))

    needed = dict(re.findall(r"(\S+) => (\S+)", output_of("ldd", LIBRARY)))
    assert list(needed) == ["libc.so.6"]
    assert {"open"} < exports(LIBRARY) < exports(needed["libc.so.6"])
