"""fio's rdma engine. The side that reads is the server."""
import pytest
from cluster import ADDRESSES, CLIENT, SERVER

BLOCK, BLOCKS = 64 << 10, 128
JOB = ["fio", "--name=job", "--thread", "--ioengine=rdma", "--port=8998", f"--bs={BLOCK}", f"--size={BLOCK * BLOCKS}",
       "--verify=pattern", "--verify_state_save=0"]
PATTERN = "0x5a17c3"


def start_pair(cluster, verb, sent=PATTERN):
    """The server sees, and so checks, only the data of SENDs."""
    # The client asks for no RNR retries, so the server has a receive posted for every block.
    server = cluster.start(SERVER, *JOB, "--rw=read", f"--iodepth={BLOCKS}", f"--verify_pattern={PATTERN}")
    server.wait_for_output("waiting for connection")
    server.wait_until_blocked()
    return server, cluster.start(CLIENT, *JOB, "--rw=write", "--iodepth=4", f"--verify_pattern={sent}", "--do_verify=0",
                                 f"--hostname={ADDRESSES[SERVER]}", f"--verb={verb}")


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_verb(cluster, verb):
    server, client = start_pair(cluster, verb)
    assert f"issued rwts: total=0,{BLOCKS},0,0" in client.finish()
    assert "err= 0" in server.finish()
    cluster.assert_carried(BLOCK * BLOCKS)


def test_the_server_does_check_its_data(cluster):
    server, _ = start_pair(cluster, "send", sent="0x5a17c4")
    server.wait_for_output("got pattern 'c4', wanted 'c3'")
