"""The libraries stand in for rdma-core's, however a program finds them."""
import os
import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(os.environ["TEST_BUILD_DIR"])
LIBRARIES = BUILD / "lib" / "verbena"


def output_of(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def exports(library):
    """Names with their versions: name@@default, or name@older."""
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    return {name for _, kind, name in map(str.split, lines) if kind != "A"}


def system_library(name):
    return re.search(rf"\t{re.escape(name)} .* => (.*)", output_of("/sbin/ldconfig", "--print-cache"))[1]


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_exports_what_the_system_library_does_and_no_more(name):
    ours, theirs = exports(LIBRARIES / name), exports(system_library(name))
    assert len(theirs) > 50
    assert theirs - ours == set()
    assert {symbol for symbol in ours if not re.search("@(IBVERBS|RDMACM|VERBENA)_", symbol)} == set()


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
def test_needs_only_the_language_runtime(name):
    needed = re.findall(r"NEEDED +(\S+)", output_of("objdump", "--private-headers", LIBRARIES / name))
    allowed = r"lib(c|m|stdc\+\+|gcc_s|ibverbs|verbena.*)\.so|ld-linux"
    assert needed and [library for library in needed if not re.match(allowed, library)] == []


def test_dlopen_of_the_bare_name_and_dlvsym(host):
    assert host.run(BUILD / "tests" / "clients" / "load_by_name") == "verbena0: found by name\n"
