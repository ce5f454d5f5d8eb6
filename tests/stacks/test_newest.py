"""conda-forge's Open MPI, MPICH, UCX and libfabric. No route has shared memory or TCP to fall back on."""
import os
import re

import conda
import pytest
import test_libfabric
import test_open_mpi
import test_ucx
from cluster import ADDRESSES, SERVER

UCX = "-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_FENCE_MODE=weak"
OPEN_MPI_ROUTES = {
    "ucx": f"--mca btl self --mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any {UCX}",
    # Only the one-sided calls use `sm` and `tcp`: the `ofi` btl does not take this provider.
    "libfabric": "--mca btl self,sm,tcp --mca pml cm --mca mtl ofi --mca osc rdma -x FI_PROVIDER=verbs;ofi_rxm "
                 "-x UCX_MEM_EVENTS=no",
}
MPICH_ROUTES = {
    "ucx": {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_FENCE_MODE": "weak"},
    "libfabric": {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "verbs;ofi_rxm", "UCX_MEM_EVENTS": "no"},
}


def install(tmp_path_factory, compile_program, *request):
    prefix = conda.fetch(tmp_path_factory.mktemp("conda"), *request)
    # Its mpicxx wants conda-forge's compiler.
    return prefix, compile_program("c++", "mpi_check", f"-isystem{prefix}/include", f"-L{prefix}/lib",
                                   f"-Wl,-rpath,{prefix}/lib", "-lmpi")


@pytest.fixture(scope="module")
def open_mpi(tmp_path_factory, compile_program):
    return install(tmp_path_factory, compile_program, "openmpi>=5", "ucx", "libfabric")


@pytest.fixture(scope="module")
def mpich(tmp_path_factory, compile_program):
    return install(tmp_path_factory, compile_program, "mpich>=4.2")


@pytest.fixture
def newest_on_path(open_mpi, monkeypatch):
    monkeypatch.setenv("PATH", f"{open_mpi[0]}/bin:{os.environ['PATH']}")


@pytest.mark.parametrize("route", OPEN_MPI_ROUTES)
def test_open_mpi_5(cluster, open_mpi, newest_on_path, route):
    test_open_mpi.check_run(cluster, open_mpi[1], OPEN_MPI_ROUTES[route], ranks=2)


@pytest.mark.parametrize("route", MPICH_ROUTES)
def test_mpich(cluster, mpich, route):
    prefix, program = mpich
    # Its launcher starts both ranks here. With two fabrics, each then takes an address of its own.
    cluster.hosts[SERVER].ip("address add 10.5.0.3/24 dev eth0")
    # Over UCX, MPICH 5.0 hangs in a receive from MPI_ANY_SOURCE, on TCP too.
    command = [program, "--no-any-source"] if route == "ucx" else [program]
    ranks = [["-np", 1, "verbena", "run", *(["--address", address] if cluster.has_two_fabrics else []), "--", *command]
             for address in (ADDRESSES[SERVER], "10.5.0.3")]
    settings = {**cluster.environment, **MPICH_ROUTES[route], "MPIR_CVAR_NOLOCAL": "1"}
    output = cluster.hosts[SERVER].start_plain(prefix / "bin" / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1",
                                               *ranks[0], ":", *ranks[1], env=settings).finish(timeout=200)
    test_open_mpi.check_output(cluster, output, ranks=2)


@pytest.mark.parametrize("transports, test, size, flags", [
    pytest.param(test_ucx.RC, "tag_bw", 300_000, [], id="rc-tag_bw"),
    pytest.param(test_ucx.RC, "tag_lat", 8, ["-E", "sleep"], id="rc-tag_lat-sleeping"),
    pytest.param(test_ucx.RC, "ucp_am_bw", 65_536, [], id="rc-active-messages"),
    pytest.param(test_ucx.RC, "ucp_put_bw", 65_536, [], id="rc-put"),
    pytest.param(test_ucx.RC, "ucp_get", 65_536, [], id="rc-get"),
    pytest.param(test_ucx.RC, "ucp_fadd", 8, [], id="rc-atomics"),
    pytest.param(test_ucx.UD, "tag_bw", 100_000, [], id="ud-tag_bw"),
])
def test_ucx_perftest(cluster, newest_on_path, transports, test, size, flags):
    test_ucx.run_perftest(cluster, test, size, *flags, env={**transports, "UCX_FENCE_MODE": "weak"})


@pytest.mark.parametrize("provider, endpoint", test_libfabric.ENDPOINTS[:3])
def test_fi_pingpong(cluster, open_mpi, provider, endpoint):
    """conda-forge packs only the library, so the programs are Debian's."""
    cluster.environment["LD_LIBRARY_PATH"] = f"{open_mpi[0]}/lib"
    assert re.search(r"libfabric: [2-9]\.", cluster.start(SERVER, "fi_info", "--version").finish())
    test_libfabric.test_fi_pingpong(cluster, provider, endpoint)
