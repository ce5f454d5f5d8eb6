"""Debian's unmodified daemons and runtimes that budget their descriptors, sandbox themselves or pass sockets on."""
import filecmp
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import TIMEOUT, read_or_empty, wait_until
from switched import LOOPBACK, MEBIBYTE, Ends, Role, random_file, start_nginx

HERE = Path(__file__).parent
FILE_SIZES = {"tiny": 100, "small": 20_000, "medium": 300_000, "large": 6 * MEBIBYTE}
PAGES = ["tiny", "small", "medium"]

on_both_ends = pytest.mark.parametrize("ends", ["both"], indirect=True)
also_on_the_server_alone = pytest.mark.parametrize("ends", ["both", "server"], indirect=True)


class HttpLoad:
    """Keep-alive connections that are all open at once, and compare each reply with its file."""

    def __init__(self, role, port, connections, rounds, files):
        self.role, self.connections = role, connections
        self.arguments = [port, connections, rounds, *files]
        for name in files:
            random_file(role.host.folder / name, FILE_SIZES[name])

    def _start(self, mode):
        return self.role.start("/usr/bin/python3", HERE / "http_load.py", mode, *self.arguments)

    def run(self):
        assert self._start("steady").finish() == "loaded\nall fetched\n"

    def run_across_reload(self, server, reload_signal, may_close_idle=False):
        load = self._start("abrupt-reload" if may_close_idle else "reload")
        load.wait_for_output("loaded")
        os.kill(server.pid, reload_signal)
        assert load.finish() == "loaded\nall fetched\n"


def repeat_until_moved(ends, more_than, work):
    """Repeats the work until one run has moved that many of the client's connections, if both ends have the switch."""
    def attempt():
        earlier = len(ends.client.records("moved"))
        work()
        moved = {record["local"] for record in ends.client.records("moved")[earlier:]}
        return len(moved) > more_than or not ends.both_have_switch
    wait_until(attempt, lambda: f"more than {more_than} connections to move")


class Proxy:
    """HAProxy in front of nginx, which has the switch if the client has. Once started, it sets RLIMIT_NPROC to 0."""

    def __init__(self, host, ends, port, *flags):
        self.front = ends
        self.back = Ends(Role(host, "backend", ends.client.has_switch), ends.server)
        backend_port = next(free for free in iter(host.free_port, None) if free != port)
        start_nginx(host, self.back.server, backend_port)
        # From maxconn and nbthread it works out the highest descriptor that it will use.
        # Without reuse, each client keeps a backend connection of its own, which lasts long enough to move.
        (host.folder / "haproxy.cfg").write_text(f"""
            global
              maxconn 50
              nbthread 2
            listen web
              mode http
              timeout connect {TIMEOUT}s
              timeout client {TIMEOUT}s
              timeout server {TIMEOUT}s
              retries 0
              http-reuse never
              option idle-close-on-response
              log stderr format raw daemon
              option httplog
              option dontlog-normal
              bind {LOOPBACK}:{port}
              server nginx {LOOPBACK}:{backend_port}\n""")
        self.program = ends.server.serve(port, "/usr/sbin/haproxy", "-db", "-f", "haproxy.cfg", *flags)

    def check(self, work):
        self.back.check(lambda: self.front.check(work))
        assert not re.search("ALERT|EMERG", self.program.output)


@also_on_the_server_alone
def test_haproxy_close_to_its_connection_limit(host, ends, port):
    proxy = Proxy(host, ends, port)
    # A few come first, so that the switch opens its own descriptors while the low numbers are free.
    proxy.check(HttpLoad(ends.client, port, connections=2, rounds=30, files=PAGES).run)
    crowd = HttpLoad(ends.client, port, connections=48, rounds=15, files=PAGES)
    repeat_until_moved(ends, crowd.connections // 2, lambda: proxy.check(crowd.run))


@on_both_ends
def test_haproxy_with_a_reload_under_load(host, ends, port):
    proxy = Proxy(host, ends, port, "-W")
    load = HttpLoad(ends.client, port, connections=8, rounds=30, files=PAGES)
    # This version can crash by itself in deinit(), after its last connection. The load notices any earlier crash.
    has_exit_bug = "version 2.6.12-" in host.start_plain("/usr/sbin/haproxy", "-v").finish()
    good_exits = {"0", "139"} if has_exit_bug else {"0"}

    def exits():
        return re.findall(r"Former worker .* exited with code (\d+) ", proxy.program.output)

    def work():
        reloads = len(exits())
        # The master ignores signals while it loads.
        wait_until(lambda: proxy.program.output.count("Loading success") > reloads, lambda: "the master")
        load.run_across_reload(proxy.program, signal.SIGUSR2)
        assert wait_until(lambda: exits()[reloads:], lambda: "the old worker")[0] in good_exits
    proxy.check(lambda: repeat_until_moved(ends, load.connections, work))  # So the new worker has moved some too.


@also_on_the_server_alone
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_scp_with_a_sandboxed_sshd(host, ends, port, direction):
    for key in "host_key", "user_key":
        host.start_plain("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).finish()
    (host.folder / "known_hosts").write_text(f"[{LOOPBACK}]:{port} {(host.folder / 'host_key.pub').read_text()}")
    # The system's account may be locked or have no shell, so this sshd knows only one of the test's own.
    (host.folder / "passwd").write_text(f"tester:x:{os.getuid()}:{os.getgid()}::{host.folder}:/bin/sh\n")
    (host.folder / "group").write_text(f"tester:x:{os.getgid()}:\n")
    accounts = {"LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_PASSWD": f"{host.folder}/passwd",
                "NSS_WRAPPER_GROUP": f"{host.folder}/group"}
    (host.folder / "sshd_config").write_text(f"""
        ListenAddress {LOOPBACK}:{port}
        HostKey {host.folder}/host_key
        AuthorizedKeysFile {host.folder}/user_key.pub
        AuthenticationMethods publickey
        StrictModes no
        PidFile none
        LogLevel DEBUG3
        Subsystem sftp internal-sftp\n""")
    (host.folder / "ssh_config").write_text(f"""
        Port {port}
        User tester
        IdentityFile {host.folder}/user_key
        IdentityAgent none
        UserKnownHostsFile {host.folder}/known_hosts
        BatchMode yes\n""")
    sshd = ends.server.serve(port, "/usr/sbin/sshd", "-D", "-e", "-f", host.folder / "sshd_config", env=accounts)
    original, copy = random_file(host.folder / "original", 32 * MEBIBYTE), host.folder / "copy"
    paths = [original, f"{LOOPBACK}:{copy}"] if direction == "upload" else [f"{LOOPBACK}:{original}", copy]

    def work():
        copy.unlink(missing_ok=True)
        ends.client.run("scp", "-s", "-F", "ssh_config", *paths)
        assert filecmp.cmp(original, copy, shallow=False)
        wait_until(lambda: not read_or_empty(f"/proc/{sshd.pid}/task/{sshd.pid}/children"), lambda: "the session's end")

    ends.check(work)
    assert "attaching seccomp filter program" in sshd.output
    assert not re.search("PR_SET_SECCOMP|by signal", sshd.output)


# The numbers of workers are fixed and ample, since Apache closes idle connections when it adjusts or lacks them.
APACHE_WORKERS = {
    "event": ["StartServers 2", "ThreadsPerChild 12", "MaxRequestWorkers 24", "MinSpareThreads 1",
              "MaxSpareThreads 100"],
    "prefork": ["StartServers 8", "MaxRequestWorkers 16", "MinSpareServers 8", "MaxSpareServers 16"],
}


@also_on_the_server_alone
@pytest.mark.parametrize("mpm", APACHE_WORKERS)
def test_apache_with_a_graceful_restart_under_load(host, ends, port, mpm):
    workers = "\n".join(APACHE_WORKERS[mpm])
    (host.folder / "apache.conf").write_text(f"""
        LoadModule mpm_{mpm}_module /usr/lib/apache2/modules/mod_mpm_{mpm}.so
        LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
        ServerName {LOOPBACK}
        Listen {LOOPBACK}:{port}
        DocumentRoot .
        DefaultRuntimeDir .
        PidFile apache.pid
        ErrorLog apache.log
        EnableSendfile On
        MaxKeepAliveRequests 0
        KeepAliveTimeout {TIMEOUT}
        {workers}\n""")
    apache = ends.server.serve(port, "/usr/sbin/apache2", "-d", host.folder, "-f", "apache.conf", "-D", "FOREGROUND")
    load = HttpLoad(ends.client, port, connections=4, rounds=6, files=FILE_SIZES)

    def log():
        return read_or_empty(host.folder / "apache.log")

    def work():
        restarts = log().lower().count("graceful restart")
        wait_until(lambda: log().count("resuming normal operations") == restarts + 1, lambda: "Apache to start")
        load.run_across_reload(apache, signal.SIGUSR1, may_close_idle=True)

    try:
        ends.check(lambda: repeat_until_moved(ends, load.connections, work))  # So new workers have moved some too.
        assert not re.search(r":(error|crit|alert|emerg)\]|exit signal", log())
    finally:
        apache.process.terminate()  # It may have System V semaphores.
        apache.wait()
        print(log())
    assert apache.wait() == 0


@pytest.fixture(scope="module")
def java_echo(tmp_path_factory):
    """The command. The runtime has the compiler as a module, which saves installing the JDK."""
    classes = tmp_path_factory.mktemp("classes")
    java = ["java", "-XX:-UsePerfData", "-XX:TieredStopAtLevel=1"]
    subprocess.run([*java, "--module", "jdk.compiler/com.sun.tools.javac.Main", "-d", classes, HERE / "Echo.java"],
                   check=True, timeout=TIMEOUT)
    return [*java, "-cp", classes, "Echo"]


@also_on_the_server_alone
@pytest.mark.parametrize("style", ["threads", "selector"])
def test_java(host, ends, port, java_echo, style):
    sent = random_file(host.folder / "sent", 12 * MEBIBYTE)
    ends.server.start(*java_echo, style, "server", port).wait_for_output("listening")

    def work():
        assert "all echoed" in ends.client.run(*java_echo, style, "client", port, sent)
    ends.check(work)


@also_on_the_server_alone
def test_node_passes_connections_to_the_workers_of_a_cluster(ends, port):
    workers = 3
    primary = ends.server.start("node", HERE / "cluster_server.js", port, workers)
    primary.wait_for_output("all listening")
    load = HttpLoad(ends.client, port, connections=2 * workers, rounds=4, files=FILE_SIZES)

    def every_worker_has_used_rdma():
        ends.check(load.run)
        senders = {record["pid"] for record in ends.server.records("closed") if record["rdma_sent"] > 0}
        return len(senders - {primary.pid}) == workers or not ends.both_have_switch

    wait_until(every_worker_has_used_rdma, lambda: "every worker to send by RDMA")
    assert primary.process.poll() is None
