"""A server and its client: on one host through memory, or on two over RoCEv2."""
import json
import os
import shutil

import pytest
from harness import wait_until

SERVER_ADDRESS = "10.77.0.1"
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin"


def need(*names):
    """Each is a program or a file. Some distributions lack some of them, but CI must have all."""
    missing = [name for name in names if shutil.which(name, os.R_OK, SEARCH_PATH) is None]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"not installed: {', '.join(missing)}")


class Side:
    def __init__(self, host, options):
        self.host, self.options = host, options

    def start(self, *command, env=None):
        return self.host.start(*command, options=self.options, env={"PATH": SEARCH_PATH, **(env or {})})

    def run(self, *command, env=None):
        return self.start(*command, env=env).finish()

    def keep_fabric(self):
        """So that its counters outlive the programs."""
        self.start("stdbuf", "-oL", "ibv_asyncwatch").wait_for_output("async event FD")

    def bytes_carried(self):
        counters = "/sys/class/infiniband/verbena0/ports/1/counters"
        return 4 * max(map(int, self.run("cat", f"{counters}/port_xmit_data", f"{counters}/port_rcv_data").split()))

    def wait_for_port(self, port):
        def listens():
            fabrics = json.loads(self.host.start_plain("verbena", "stat", "--json").finish())["fabrics"]
            return any(listener["port"] == port for fabric in fabrics for listener in fabric["listeners"])
        wait_until(listens, lambda: f"a listener on port {port}")


class Sides:
    def __init__(self, host, is_networked):
        one, other = host.two_containers()
        options = ["--address", "eth0"] if is_networked else []
        self.folder = host.folder
        self.server = Side(one, options)
        self.client = Side(other, options) if is_networked else self.server
        self.server.keep_fabric()
