"""Verbena works from wherever it is installed, with the clone and the build tree gone."""
import os
import re
import shlex
from pathlib import Path

import pytest

from building import SOURCE, build_outside_project, output_of
from running import binaries_in, check_ib_cm, check_nd, check_rping, run_on


@pytest.fixture(scope="module")
def prefixes(gcc, tmp_path_factory):
    deb, tarball = tmp_path_factory.mktemp("deb"), tmp_path_factory.mktemp("tarball") / "any folder"
    tarball.mkdir()
    output_of("dpkg-deb", "--extract", gcc.deb, deb)
    output_of("tar", "--extract", "--strip-components=1", "--file", gcc.tarball, "--directory", tarball)
    return {"git": gcc.prefix, "deb": deb / "usr", "tarball": tarball}


def files_in(prefix):
    return {path.relative_to(prefix) for path in prefix.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("origin", ["git", "deb", "tarball"])
@pytest.mark.parametrize("transport", ["auto", "roce"])
def test_rping(host, prefixes, origin, transport):
    check_rping(host, prefixes[origin], "--transport", transport)


@pytest.mark.parametrize("origin", ["git", "deb"])
def test_an_outside_cmake_project(host, prefixes, origin, tmp_path):
    programs = build_outside_project(tmp_path / "outside", prefixes[origin])
    check_ib_cm(host, run_on(prefixes[origin]), programs)
    check_nd(host, run_on(prefixes[origin]), programs)
    host.start_plain("ctest", "--no-tests=error", "--output-on-failure", "--test-dir", programs).finish()


def test_pkg_config(host, prefixes, tmp_path):
    prefix = prefixes["deb"]
    for package, program in ("cm", "ib_cm_client"), ("cm", "ib_cm_server"), ("nd", "nd_ping_pong"):
        flags = output_of("pkg-config", "--cflags", "--libs", f"verbena-{package}",
                          env={**os.environ, "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"})
        output_of("c++", "-std=c++20", SOURCE / "examples" / f"{program}.cpp", "-o", tmp_path / program,
                  *shlex.split(flags))
    check_ib_cm(host, run_on(prefix), tmp_path)
    check_nd(host, run_on(prefix), tmp_path)


def test_a_link_to_the_command_finds_every_library(host, gcc, tmp_path):
    (tmp_path / "verbena").symlink_to(gcc.prefix / "bin" / "verbena")
    maps = host.start_plain(tmp_path / "verbena", "run", "--sockets", "--", "cat", "/proc/self/maps").finish()
    assert f"{gcc.prefix}/lib/verbena/libverbena-sockets.so" in maps


def test_the_packages_hold_what_is_installed(prefixes):
    assert files_in(prefixes["git"]) == files_in(prefixes["deb"]) == files_in(prefixes["tarball"])


def test_the_systems_rdma_core_is_left_alone(gcc, prefixes):
    assert [str(path) for path in files_in(prefixes["deb"]) if "verbena" not in str(path).lower()] == []
    assert {path.parent for path in files_in(prefixes["deb"]) if ".so" in path.suffixes} == {Path("lib/verbena")}
    assert output_of("dpkg-deb", "--field", gcc.deb, "Provides", "Conflicts", "Replaces", "Breaks") == ""


def test_the_deb_needs_only_the_language_runtime(gcc):
    needs = {need.split()[0] for need in output_of("dpkg-deb", "--field", gcc.deb, "Depends").split(",")}
    assert needs == {"libc6", "libgcc-s1", "libstdc++6"}
    plan = output_of("apt-get", "install", "--simulate", "--no-install-recommends", "--reinstall", gcc.deb)
    assert re.findall(r"^(Inst|Remv) (\S+)", plan, re.MULTILINE) == [("Inst", "verbena")]


def test_nothing_else_is_loaded(gcc):
    needed = {name for binary in binaries_in(gcc.prefix)
              for name in re.findall(r"NEEDED +(\S+)", output_of("objdump", "--private-headers", binary))}
    foreign = needed - {binary.name for binary in binaries_in(gcc.prefix)}
    assert {name for name in foreign if not re.match(r"lib(c|m|stdc\+\+|gcc_s)\.so|ld-linux", name)} == set()


def test_only_what_needs_its_own_build_has_a_search_path(gcc):
    """The others can then be used on the system's libraries and a real adapter."""
    paths = {binary.name.split(".")[0]: path for binary in binaries_in(gcc.prefix)
             for path in re.findall(r"R(?:UN)?PATH +(.*)", output_of("objdump", "--private-headers", binary))}
    assert paths == {"librdmacm": "$ORIGIN", "libverbena_cm": "$ORIGIN"}
