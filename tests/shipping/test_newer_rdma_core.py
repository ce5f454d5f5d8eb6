"""Programs that were built against conda-forge's rdma-core, which is far newer than Debian's, load and run."""
import re
from pathlib import Path

import pytest

from building import output_of
from running import check_rping, run_on


def exports(library):
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    return {name.replace("@@", "@") for _, kind, name in map(str.split, lines) if kind != "A"}


@pytest.mark.parametrize("name", ["libibverbs.so.1", "librdmacm.so.1"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_symbol_is_there(gcc, clang, newest_rdma_core, compiler, name):
    prefix = (gcc if compiler == "gcc" else clang).prefix
    theirs = exports(newest_rdma_core / "lib" / name)
    assert len(theirs) > 50
    assert theirs - exports(prefix / "lib" / "verbena" / name) == set()


@pytest.mark.parametrize("transport", ["auto", "roce"])
def test_rping(host, gcc, newest_rdma_core, transport):
    check_rping(host, gcc.prefix, "--transport", transport, rping=newest_rdma_core / "bin" / "rping")


def test_ibv_devinfo(host, gcc, newest_rdma_core):
    output = host.start_plain(*run_on(gcc.prefix), newest_rdma_core / "bin" / "ibv_devinfo", "-v").finish()
    assert re.search(r"effective_speed:\s+100.0 Gbps", output) and "RoCE v2" in output
    assert "verbena:" not in output


@pytest.mark.parametrize("flags", ["-c", "-c -N -e"])
def test_pingpong_with_debians_as_its_peer(host, gcc, newest_rdma_core, flags):
    port = host.free_port()
    arguments = ["-g", 0, "-p", port, "-n", 100, *flags.split()]
    server = host.start_plain(*run_on(gcc.prefix), newest_rdma_core / "bin" / "ibv_rc_pingpong", *arguments)
    server.wait_for_tcp_port(port)
    client = host.start_plain(*run_on(gcc.prefix), "ibv_rc_pingpong", *arguments, "127.0.0.1")
    for output in client.finish(), server.finish():
        assert "100 iters in" in output and "invalid data" not in output


def test_the_new_calls_beside_the_vendors_libraries(host, gcc, newest_rdma_core, tmp_path):
    libraries, program = newest_rdma_core / "lib", tmp_path / "later_calls"
    output_of("cc", Path(__file__).parent / "outside" / "later_calls.c", "-o", program, f"-I{newest_rdma_core}/include",
              f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries},--no-as-needed",
              "-lrdmacm", "-libverbs", "-lmlx5", "-lefa")
    assert host.start_plain(*run_on(gcc.prefix), program, env={"LD_BIND_NOW": "1"}).finish().endswith("all hold\n")
