"""Runs programs on an installation, which is all that they can find of Verbena."""
import re
from pathlib import Path


def run_on(prefix, *options):
    """What goes before a program."""
    return [prefix / "bin" / "verbena", "run", *options, "--"]


def binaries_in(prefix):
    return [prefix / "bin" / "verbena", *filter(Path.is_file, (prefix / "lib" / "verbena").iterdir())]


def check_rping(host, prefix, *options, rping="rping"):
    command = [*run_on(prefix, *options), rping, "-a", "127.0.0.1", "-C", 5, "-S", 20_000, "-V", "-v"]
    server = host.start_plain(*command, "-s")
    server.wait_until_blocked()
    assert f"{prefix}/lib/verbena/libibverbs.so.1" in Path(f"/proc/{server.pid}/maps").read_text()
    for output in host.start_plain(*command, "-c").finish(), server.finish():
        assert re.findall(r"ping data: rdma-ping-(\d+)", output) == list("01234")
        assert not re.search("mismatch|verbena:", output)


def check_ib_cm(host, before, programs):
    server = host.start_plain(*before, programs / "ib_cm_server")
    server.wait_for_output("listening")
    assert host.start_plain(*before, programs / "ib_cm_client").finish().startswith("echoed: Hello, InfiniBand CM!\n")
    server.finish()


def check_nd(host, before, programs):
    server = host.start_plain(*before, programs / "nd_ping_pong", "echo", "127.0.0.1", 0)
    port = server.wait_for_output(r"listening on port (\d+)\n")[1]
    host.start_plain(*before, programs / "nd_ping_pong", "ping", "127.0.0.1", port, 20).finish()
    assert server.finish().endswith("echoed 20 messages\n")
