"""uDAPL, with its providers that connect through the RDMA CM and through a socket."""
import pytest
from sides import SERVER_ADDRESS, need

PROVIDERS = """cma u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "eth0 0" ""
scm u2.0 nonthreadsafe default libdaploscm.so.2 dapl.2.0 "verbena0 1" ""
"""
ITERATIONS, SIZE = 50, 16384


@pytest.fixture
def environment(sides):
    need("dapltest")
    (sides.folder / "dat.conf").write_text(PROVIDERS)
    return {"DAT_OVERRIDE": str(sides.folder / "dat.conf"), "DAPL_SCM_NETDEV": "eth0"}


@pytest.mark.parametrize("provider", ["cma", "scm"])
def test_dapltest_validates_its_transactions(sides, environment, provider):
    server = sides.server.start("stdbuf", "-oL", "dapltest", "-T", "S", "-D", provider, env=environment)
    server.wait_for_output("Service Point Ready")
    # -V needs the transaction to end with these three SENDs.
    transaction = (f"client SR {SIZE} 2 server RW {SIZE} server SR 256 client RR {SIZE} "
                   "client SR 256 server SR 256")
    output = sides.client.run("dapltest", "-T", "T", "-s", SERVER_ADDRESS, "-D", provider, "-i", ITERATIONS, "-V",
                              *transaction.split(), env=environment)
    assert "Total RDMA Write" in output
    for text in output.lower(), server.output.lower():
        assert "error" not in text and "mismatch" not in text and "fail" not in text
    assert sides.server.bytes_carried() >= 2 * ITERATIONS * SIZE
