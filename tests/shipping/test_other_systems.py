"""One build runs on every supported system, and the source builds with their compilers and libraries."""
import re
import shutil
import textwrap
from pathlib import Path

import pytest

import roots
from building import SOURCE, UNOPTIMISED, build_outside_project, output_of
from running import binaries_in, check_nd, check_rping, run_on

TRY_SYSTEM = Path(__file__).parent / "outside" / "try_system.py"
BUILD_PACKAGES = re.search(r"apt-get install (g\+\+ .*)", (SOURCE / "docs" / "installing.md").read_text())[1].split()


@pytest.fixture(scope="module")
def debian_13(tmp_path_factory):
    return roots.debian(tmp_path_factory.mktemp("debian"), "trixie", *BUILD_PACKAGES, "python3", "rdmacm-utils",
                        "ibverbs-utils")


def try_in(host, root, prefix):
    """Returns the version of glibc that it ran on."""
    return host.start_plain(*root.enter(prefix, SOURCE), "python3", TRY_SYSTEM, prefix / "bin" / "verbena").finish()


@pytest.mark.parametrize("glibc", ["2.28", "2.34"])
def test_the_tarball_on_the_glibc_of_rhel(host, portable, glibc, tmp_path):
    assert try_in(host, roots.enterprise_linux(tmp_path, glibc), portable.prefix) == f"glibc {glibc}\n"


def test_the_tarball_on_debian_13(host, portable, debian_13):
    assert try_in(host, debian_13, portable.prefix) == "glibc 2.41\n"


def test_the_tarball_here(host, portable, tmp_path):
    host.start_plain("/usr/bin/python3", TRY_SYSTEM, portable.prefix / "bin" / "verbena").finish()
    check_nd(host, run_on(portable.prefix), build_outside_project(tmp_path / "outside", portable.prefix))


def test_the_tarball_without_the_system_calls_that_came_after_linux_4_18(host, portable):
    newer = "clone3,close_range,pidfd_open,pidfd_getfd,pidfd_send_signal,epoll_pwait2,faccessat2,openat2,futex_waitv"
    host.start_plain("strace", "--follow-forks", "--seccomp-bpf", "--output=calls", f"--trace={newer}",
                     f"--inject={newer}:error=ENOSYS", "/usr/bin/python3", TRY_SYSTEM,
                     portable.prefix / "bin" / "verbena").finish()
    assert re.search(r"close_range.*INJECTED", (host.folder / "calls").read_text())


def test_the_tarball_keeps_libstdcxx_to_itself(portable):
    for binary in binaries_in(portable.prefix):
        headers = output_of("objdump", "--private-headers", binary)
        assert "libstdc++" not in headers
        assert set(re.findall(r"R(?:UN)?PATH +(.*)", headers)) <= {"$ORIGIN"}
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
        exported = output_of("nm", "--dynamic", "--defined-only", "--demangle", binary)
        assert not re.search(r"(?m)^\w+ \w (std::|__cxa|operator new|(typeinfo|vtable) for std::)", exported)


def test_the_rpm_holds_the_same_files_and_takes_the_place_of_nothing(portable):
    def query(option):
        return output_of("rpm", "--query", "--package", option, portable.rpm).splitlines()
    files = {f"/usr/{path.relative_to(portable.prefix)}" for path in portable.prefix.rglob("*") if not path.is_dir()}
    assert files <= set(query("--list"))
    assert [path for path in query("--list") if "verbena" not in path.lower()] == []
    assert all(provided.startswith("verbena") for provided in query("--provides"))
    assert [need for need in query("--requires") if not need.startswith("rpmlib")] == ["glibc >= 2.28", "libgcc"]


def test_a_build_on_debian_13(host, debian_13, tmp_path):
    enter, tree = debian_13.enter(SOURCE, tmp_path), tmp_path / "tree"
    output_of(*enter, "cmake", "-S", SOURCE, "-B", tree, "-DVERBENA_WERROR=ON", UNOPTIMISED, "-DCMAKE_C_COMPILER=gcc",
              "-DCMAKE_CXX_COMPILER=g++")
    output_of(*enter, "cmake", "--build", tree, "--parallel", 2)
    assert try_in(host, debian_13, tree) == "glibc 2.41\n"


def test_a_build_with_the_oldest_tools(host, oldest_tools):
    assert "VERBENA_LACKS_ATOMIC_WRITE" in (oldest_tools / "build.ninja").read_text()
    check_rping(host, oldest_tools)


def test_the_steps_of_the_github_action(host, tmp_path):
    """They are run as GitHub documents that it runs them."""
    script = textwrap.dedent((SOURCE / "action.yml").read_text().partition("run: |\n")[2])
    shutil.copytree(SOURCE, tmp_path / "action", ignore=shutil.ignore_patterns("build", ".git"))
    runner = {"GITHUB_ACTION_PATH": tmp_path / "action", "RUNNER_TEMP": tmp_path, "GITHUB_PATH": tmp_path / "path"}
    output_of("env", *(f"{name}={value}" for name, value in runner.items()), "bash", "-eo", "pipefail", "-c", script)
    shutil.rmtree(tmp_path / "action")
    check_rping(host, Path((tmp_path / "path").read_text().strip()).parent)
