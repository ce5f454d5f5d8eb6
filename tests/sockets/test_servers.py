"""Debian's unmodified servers and clients, with the switch on both ends and on either alone."""
import filecmp
import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness import read_or_empty, wait_until
from switched import LOOPBACK, MEBIBYTE, TWO_HOSTS, on_two_hosts, random_file, start_nginx


def test_redis_with_a_background_save_and_a_replica(host, ends, port):
    def start_redis(role, name, *settings):
        return role.start("redis-server", "--bind", LOOPBACK, "--save", "", "--dbfilename", f"{name}.rdb",
                          "--unixsocket", host.folder / name, "--enable-debug-command", "yes", *settings)

    def ask(name, *words):
        return host.start_plain("redis-cli", "-s", host.folder / name, *words).finish()

    def work():
        load = ends.client.start("redis-benchmark", "-p", port, "-c", 4, "-n", 6000, "-r", 500, "-d", 1000,
                                 "-t", "set,get,incr", "--csv")
        while load.process.poll() is None:
            ask("primary", "bgsave")
            wait_until(lambda: "rdb_bgsave_in_progress:0" in ask("primary", "info"), lambda: "the save")
        assert len(re.findall(r'(?m)^"(SET|GET|INCR)"', load.finish())) == 3

    start_redis(ends.server, "primary", "--port", port, "--repl-diskless-sync-delay", 0).wait_for_output("ready to")
    replica = start_redis(ends.client, "replica", "--port", 0, "--replicaof", LOOPBACK, port)
    replica.wait_for_output("sync: Finished with success")
    ends.check(work)

    assert "rdb_last_bgsave_status:ok" in ask("primary", "info")
    counted = ask("primary", "eval", "local n = 0; for _, key in ipairs(redis.call('keys', 'counter:*')) do "
                                     "n = n + redis.call('get', key) end; return n", 0)
    assert int(counted) > 0 and int(counted) % 6000 == 0
    wait_until(lambda: ask("replica", "debug", "digest") == ask("primary", "debug", "digest"), lambda: "the replica")
    assert "Connection with master lost" not in replica.output


def test_nginx_and_curl_with_a_reload_under_load(host, ends, port):
    page = random_file(host.folder / "page", 50_000).read_bytes()
    nginx = start_nginx(host, ends.server, port)

    def work():
        # A reload closes idle connections, and curl then asks again on a new one.
        targets = [host.folder / f"fetched-{number}" for number in range(3)]
        for target in targets:
            target.write_bytes(b"")
        loads = [ends.client.start("sh", "-c", f"exec curl -fsS --noproxy '*' 'http://{LOOPBACK}:{port}/page?[1-600]' "
                                               f">{target}") for target in targets]
        wait_until(lambda: all(target.stat().st_size > 150 * len(page) for target in targets), lambda: "the load")
        exits = nginx.output.count("exited with code 0")
        os.kill(nginx.pid, signal.SIGHUP)
        for load, target in zip(loads, targets):
            load.finish()
            assert target.read_bytes() == page * 600
        wait_until(lambda: nginx.output.count("exited with code 0") == exits + 2, lambda: "the old workers")

    ends.check(work)
    assert not re.search(r"\[(error|crit|alert|emerg)\]", nginx.output)


def test_curl_fetches_a_large_file_from_nginx(host, ends, port):
    large = random_file(host.folder / "large", 48 * MEBIBYTE)
    start_nginx(host, ends.server, port)

    def work():
        ends.client.run("curl", "-fsS", "--noproxy", "*", "-o", "fetched", f"http://{LOOPBACK}:{port}/large")
        assert filecmp.cmp(large, host.folder / "fetched", shallow=False)
    ends.check(work)


MEMCACHED_CLIENT = """
import random, socket, sys
from concurrent.futures import ThreadPoolExecutor

def converse(seed):
    chance = random.Random(seed)
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as link, link.makefile("rb") as replies:
        for number in range(400):
            key, value = b"%d-%d" % (seed, number % 10), chance.randbytes(chance.choice([10, 3000, 100_000]))
            link.sendall(b"set %s 0 0 %d\\r\\n%s\\r\\nget %s\\r\\n" % (key, len(value), value, key))
            expected = b"STORED\\r\\nVALUE %s 0 %d\\r\\n%s\\r\\nEND\\r\\n" % (key, len(value), value)
            assert replies.read(len(expected)) == expected
    return number + 1

print(sum(ThreadPoolExecutor().map(converse, range(4))))
"""


def test_memcached(ends, port):
    ends.server.serve(port, "memcached", "--listen", LOOPBACK, "--port", port, "--threads", 4)

    def work():
        assert ends.client.run("/usr/bin/python3", "-c", MEMCACHED_CLIENT, port) == "1600\n"
    ends.check(work)


def test_postgresql_with_pgbench(host, ends, port):
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    host.start_plain(programs / "initdb", "--no-sync", "--auth=trust", "data").finish()
    server = ends.server.start(programs / "postgres", "-D", "data", "-F", "-h", LOOPBACK, "-p", port, "-k", "")
    server.wait_for_output("ready to accept connections")
    target = ["-h", LOOPBACK, "-p", port, "postgres"]

    def work():
        ends.client.run(programs / "pgbench", "--initialize", "--no-vacuum", *target)
        report = ends.client.run(programs / "pgbench", "--client=4", "--jobs=2", "--transactions=200", *target)
        assert "actually processed: 800/800" in report
        rows = ends.client.run(programs / "psql", "-Atc", "select abalance, filler from pgbench_accounts", *target)
        deltas = ends.client.run(programs / "psql", "-Atc", "select sum(delta) from pgbench_history", *target)
        balances = [int(row.split("|")[0]) for row in rows.splitlines()]
        assert (len(balances), sum(balances)) == (100_000, int(deltas))

    try:
        ends.check(work)
    finally:
        os.kill(server.pid, signal.SIGINT)  # Its children leave the process group, and it has System V memory.
        server.wait()
    assert server.wait() == 0


@pytest.mark.parametrize("flags", ["", "--reverse --parallel 3", "--bidir --zerocopy"])
def test_iperf3(ends, port, flags):
    def work():
        server = ends.server.serve(port, "iperf3", "--server", "--one-off", "--bind", LOOPBACK, "--port", port)
        report = json.loads(ends.client.run("iperf3", "--client", LOOPBACK, "--port", port, "--bytes", "300M", "--json",
                                            *flags.split()))
        server.finish()
        assert "error" not in report
        assert report["end"]["sum_received"]["bytes"] > 0
    ends.check(work)


def echo_through_socat(host, ends, listening, answering):
    sent, port = random_file(host.folder / "sent", 16 * MEBIBYTE), host.free_port()
    server = ends.server.serve(port, "socat", "-t", 60, f"TCP-LISTEN:{port},bind={LOOPBACK}{listening}", answering)
    ends.client.run("socat", "-t", 60, f"OPEN:{sent}!!CREATE:echoed", f"TCP:{LOOPBACK}:{port}")
    assert filecmp.cmp(sent, host.folder / "echoed", shallow=False)
    if listening:
        wait_until(lambda: not read_or_empty(f"/proc/{server.pid}/task/{server.pid}/children"), lambda: "its child")
    else:
        server.finish()


@pytest.mark.parametrize("listening", ["", ",fork"])
def test_socat_relays_to_a_program(host, ends, listening):
    ends.check(lambda: echo_through_socat(host, ends, listening, "EXEC:cat"))


def test_socat_gives_the_socket_itself_to_a_program(host, ends):
    echo_through_socat(host, ends, ",fork", "EXEC:cat,nofork")
    assert "the switch cannot follow stdio" in ends.server.reasons() or not ends.server.has_switch


def test_asyncio(ends, port):
    program = ["/usr/bin/python3", Path(__file__).with_name("asyncio_echo.py")]
    ends.server.serve(port, *program, "server", port)

    def work():
        assert ends.client.run(*program, "client", port) == "all echoed\n"
    ends.check(work)


def test_a_stream_between_hosts_is_whole_though_its_sender_exits_at_once(host):
    ends, sent = on_two_hosts(host), random_file(host.folder / "sent", 40_000_001)

    def work():
        port = host.free_port()
        server = ends.server.serve(port, "socat", "-u", f"TCP-LISTEN:{port},bind={TWO_HOSTS['address']}", "CREATE:got")
        ends.client.run("socat", "-u", sent, f"TCP:{TWO_HOSTS['address']}:{port},bind={TWO_HOSTS['source']}")
        server.finish()
        assert filecmp.cmp(sent, host.folder / "got", shallow=False)
    ends.check(work)
