"""Programs work under gVisor, whose kernel accepts some calls that it does not implement."""
import shutil

import pytest

SANDBOX = ["runsc", "--rootless", "--network=none", "do"]
# A pair that has ended must leave the agent and the UDP port fit for the next.
PAIRS = """
agent_runs() { grep -qsx verbena-agent /proc/[0-9]*/comm; }
for options in "" "--map always" "--transport roce" "--transport roce"; do
  verbena run $options -- rping -s -a 127.0.0.1 -C 3 -V &
  until verbena stat | grep -q listen; do sleep 0.05; done
  verbena run $options -- rping -c -a 127.0.0.1 -C 3 -V -v
  wait $!
  while agent_runs; do sleep 0.05; done
done
"""


def test_rping(host):
    if not shutil.which("runsc") or host.start_plain(*SANDBOX, "true").wait() != 0:
        pytest.skip("runsc cannot run here")
    # Through a pipe: the sandbox's stdout and stderr would overwrite each other in a file.
    output = host.start_plain("bash", "-o", "pipefail", "-c", '"$@" 2>&1 | cat', "bash", *SANDBOX, "bash", "-ec",
                              PAIRS).finish()
    assert output.count("ping data: rdma-ping-2") == 4
    assert "verbena:" not in output
