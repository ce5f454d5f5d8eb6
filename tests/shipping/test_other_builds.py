"""Verbena works when it is built by Clang, and on arm64."""
import pytest

from building import SOURCE, output_of
from running import check_rping, run_on

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


@pytest.mark.parametrize("options", ["", "--map always", "--transport roce"])
def test_clang(host, clang, options):
    check_rping(host, clang.prefix, *options.split())


@pytest.fixture(scope="module")
def emulated(arm64, tmp_path_factory):
    """The command that runs a program for arm64 on the libraries of the arm64 package."""
    folder = tmp_path_factory.mktemp("emulated")
    output_of("dpkg-deb", "--extract", arm64.deb, folder)
    libraries, program = folder / "usr" / "lib" / "verbena", folder / "exchange"
    output_of("aarch64-linux-gnu-g++", "-std=c++20", SOURCE / "tests" / "containers" / "exchange.cpp", "-o", program,
              f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lrdmacm", "-libverbs")
    return [*QEMU, program]


def test_the_arm64_package_is_whole(gcc, arm64):
    assert output_of("dpkg-deb", "--field", arm64.deb, "Architecture") == "arm64\n"
    assert {path.name for path in arm64.prefix.rglob("*")} == {path.name for path in gcc.prefix.rglob("*")}


def test_arm64(host, gcc, emulated):
    """The emulator cannot start an agent, so a native program keeps one."""
    host.start_plain(*run_on(gcc.prefix), "stdbuf", "-oL", "ibv_asyncwatch").wait_for_output("async event FD")
    server = host.start_plain(*emulated, "server")
    server.wait_for_output("listening")
    assert host.start_plain(*emulated, "client").finish() == "exchanged\n"
    assert server.finish() == "listening\nexchanged\n"
