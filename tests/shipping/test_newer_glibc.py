"""The socket switch beside conda-forge's newest glibc, which may have new ways to reach a socket."""
import re
from collections import namedtuple
from pathlib import Path

import pytest

from building import output_of
from running import run_on

Function = namedtuple("Function", "name address release")

# The switch was written for the functions up to this release. Each later one is wrapped, or is named here.
REVIEWED_RELEASE = (2, 34)
NEEDS_NO_WRAPPER = re.compile(r"""
    __isoc23_\w+ | stdc_\w+ | (__)?(str|wcs)l(cat|cpy)(_chk)? | __memcmpeq | c8rtomb | mbrtoc8 | arc4random\w*
  | _dl_find_object | fs(config|mount|open|pick) | mount_setattr | move_mount | open_tree | process_m(advise|release)
  | pidfd_(open|getpid|send_signal) | posix_spawnattr_[gs]etcgroup_np | posix_spawn_file_actions_addtcsetpgrp_np
  | pidfd_getfd  # The process that it takes from is not told. docs/sockets.md lists that.
""", re.VERBOSE)

# No header declares these. Verbena starts its agent by __clone, to get past its own wrapper.
UNWRAPPED = {"_IO_fopen", "__backtrace_symbols_fd", "__clone", "__open", "__open64", "__pipe", "__secure_getenv"}


def functions_of(library):
    found = re.findall(r"(?m)^(\w+) [TWi] (\w+)(?:@+GLIBC_(\d+)\.(\d+)\S*)?$",
                       output_of("nm", "--dynamic", "--defined-only", library))
    return [Function(name, address, (int(major or 0), int(minor or 0))) for address, name, major, minor in found]


@pytest.fixture(scope="module")
def wrapped(gcc):
    return {function.name for function in functions_of(gcc.prefix / "lib" / "verbena" / "libverbena-sockets.so")}


@pytest.fixture(scope="module")
def exported(newest_glibc):
    return functions_of(newest_glibc / "libc.so.6")


def test_every_new_function_is_wrapped_or_known_to_need_no_wrapper(wrapped, exported):
    new = {function.name for function in exported if function.release > REVIEWED_RELEASE}
    assert "pidfd_spawn" in new
    assert {name for name in new - wrapped if not NEEDS_NO_WRAPPER.fullmatch(name)} == set()


def test_a_wrapped_function_is_wrapped_under_all_its_names(wrapped, exported):
    addresses = {function.address for function in exported if function.name in wrapped}
    aliases = {function.name for function in exported if function.address in addresses}
    variants = {function.name for function in exported
                if re.sub(r"^_+|(64)?(_chk|_2)?$", "", function.name) in wrapped}
    assert (aliases | variants) - wrapped == UNWRAPPED


@pytest.mark.parametrize("function, shell", [("pidfd_spawn", "/bin/sh"), ("pidfd_spawnp", "sh")])
def test_the_child_of_pidfd_spawn_finds_the_unread_bytes(host, gcc, newest_glibc, function, shell):
    loader, = newest_glibc.glob("ld-linux*.so.?")
    libraries = f"{newest_glibc}:{gcc.prefix}/lib/verbena:/usr/lib/{output_of('cc', '-print-multiarch').strip()}"
    program = ["/usr/bin/python3", Path(__file__).parent / "outside" / "pidfd_spawn.py", function, shell]
    running = host.start_plain(*run_on(gcc.prefix, "--sockets"), loader, "--library-path", libraries, *program)
    assert running.finish().splitlines()[-1] == "unread"
