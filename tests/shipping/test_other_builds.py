"""Verbena works when it is built by Clang, and on arm64 with pages of any size."""
import shlex

import pytest

from building import SOURCE, output_of
from running import check_rping

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


@pytest.mark.parametrize("options", ["", "--map always", "--transport roce"])
def test_clang(host, clang, options):
    check_rping(host, clang.prefix, *options.split())


@pytest.fixture(scope="module")
def emulated(arm64, tmp_path_factory):
    """A program for arm64, and the folder of its libraries, where a script starts the agent in the emulator."""
    folder = tmp_path_factory.mktemp("emulated")
    output_of("dpkg-deb", "--extract", arm64.deb, folder)
    libraries, program = folder / "usr" / "lib" / "verbena", folder / "exchange"
    output_of("aarch64-linux-gnu-g++", "-std=c++20", SOURCE / "tests" / "containers" / "exchange.cpp", "-o", program,
              f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lrdmacm", "-libverbs")
    (libraries / "verbena-agent").rename(folder / "verbena-agent")
    return program, libraries


def test_the_arm64_package_is_whole(gcc, arm64):
    assert output_of("dpkg-deb", "--field", arm64.deb, "Architecture") == "arm64\n"
    assert {path.name for path in arm64.prefix.rglob("*")} == {path.name for path in gcc.prefix.rglob("*")}


@pytest.mark.parametrize("page_size", [4096, 65536])
@pytest.mark.parametrize("transport", ["auto", "roce"])
def test_arm64(host, emulated, page_size, transport):
    program, libraries = emulated
    qemu = [*QEMU, "-p", str(page_size)]
    agent = libraries / "verbena-agent"
    agent.write_text(f'#!/bin/sh\nexec {shlex.join([*qemu, str(program.with_name("verbena-agent"))])} "$@"\n')
    agent.chmod(0o755)
    variables = {"VERBENA_TRANSPORT": transport}
    server = host.start_plain(*qemu, program, "server", env=variables)
    server.wait_for_output("listening")
    assert host.start_plain(*qemu, program, "client", env=variables).finish() == "exchanged\n"
    assert server.finish() == "listening\nexchanged\n"
