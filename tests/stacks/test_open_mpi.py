"""Open MPI over UCX and over libfabric. Neither route is given shared memory or TCP to fall back on."""
import re

import pytest
from cluster import ADDRESSES, CLIENT, SERVER
from harness import read_or_empty, wait_until

ROUTES = {
    "ucx": "--mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "
           "-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_FENCE_MODE=weak",
    "libfabric": "--mca pml cm --mca mtl ofi --mca osc pt2pt --mca mtl_ofi_provider_include verbs;ofi_rxm",
}
RENAME = 'import socket; socket.sethostname("other")'  # Open MPI 5 tells hosts apart by their names.
SHARING_CORES = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1"


@pytest.fixture(scope="module")
def program(compile_program):
    return compile_program("mpicxx", "mpi_check", "-DOMPI_SKIP_MPICXX")


def start_on_two_hosts(cluster, arguments, ranks, program):
    """mpirun's ssh is a script that leaves the command in a file, and the test runs that on the other host."""
    request, ssh, scratch = (cluster.folder / name for name in ("request", "remote-shell", "scratch"))
    ssh.write_text(f'#!/bin/sh\nshift\necho "$*" >{request}.new && mv {request}.new {request}\n')
    ssh.chmod(0o700)
    scratch.mkdir()  # Hosts do not share their temporary folder.
    mpirun = cluster.hosts[SERVER].start_plain(
        "mpirun", "--mca", "plm_rsh_agent", ssh, "--leave-session-attached",
        "--host", ",".join(f"{address}:{ranks // 2}" for address in ADDRESSES), *arguments,
        "verbena", "run", *cluster.options, "--", program, env=cluster.environment)
    command = wait_until(lambda: read_or_empty(request), lambda: "mpirun to call the other host")
    cluster.hosts[CLIENT].start_plain("unshare", "--map-current-user", "--keep-caps", "--uts",
                                      "sh", "-c", f"/usr/bin/python3 -c '{RENAME}' && {command}",
                                      env={**cluster.environment, "TMPDIR": str(scratch)})
    return mpirun


def check_output(cluster, output, ranks):
    assert re.findall(rf"(?m)^(.+): right on {ranks} ranks$", output) == ["point-to-point", "collectives", "one-sided"]
    to_neighbour = int(re.search(r"each rank sent its neighbour (\d+) bytes", output)[1])
    cluster.assert_carried(ranks * to_neighbour, senders=ranks, between_sides=2 * to_neighbour)


def check_run(cluster, program, route, ranks):
    arguments = ["-np", ranks, *SHARING_CORES.split(), *route.split()]
    if cluster.has_two_fabrics:
        mpirun = start_on_two_hosts(cluster, arguments, ranks, program)
    else:
        mpirun = cluster.start(SERVER, "mpirun", *arguments, program)
    check_output(cluster, mpirun.finish(timeout=200), ranks)


@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize("route", ROUTES)
def test_checked_program(cluster, program, route, ranks):
    check_run(cluster, program, f"--mca btl self {ROUTES[route]}", ranks)
