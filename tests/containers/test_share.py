"""--share joins containers, which have network and PID namespaces of their own, in one fabric."""
import json
import os
import re
import stat

import pytest

from harness import wait_until

SERVER, CLIENT = "10.77.0.1", "10.77.0.2"
PID_NAMESPACE = ["unshare", "--map-current-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
RPING = ["stdbuf", "-oL", "rping", "-V"]


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "fabric"


class Container:
    """Each program that it starts has a new PID namespace."""

    def __init__(self, network, directory):
        self.network, self.directory = network, directory

    def start(self, *command, options=()):
        return self.network.start_plain(*PID_NAMESPACE, "verbena", "run", "--share", self.directory, *options, "--",
                                        *command)

    def run(self, *command, status=0, **how):
        return self.start(*command, **how).finish(status)

    def verbena(self, *words):
        return self.network.start_plain("verbena", *words, "--share", self.directory).finish()

    def listed(self, key):
        return [item for fabric in json.loads(self.verbena("stat", "--json"))["fabrics"] for item in fabric[key]]

    def listen(self, *command):
        before = len(self.listed("listeners"))
        server = self.start(*command)
        wait_until(lambda: len(self.listed("listeners")) > before, lambda: "a listener")
        return server

    def hold_device(self):
        holder = self.start("stdbuf", "-oL", "ibv_asyncwatch")
        holder.wait_for_output("async event FD")
        return holder

    def gids(self):
        return set(re.findall(r"GID\[ *\d+\]:\s+::ffff:([\d.]+)", self.run("ibv_devinfo", "-v")))


@pytest.fixture
def pair(host, directory):
    return [Container(network, directory) for network in host.two_containers()]


@pytest.fixture
def with_agent(pair):
    """An agent that ends with the server's container may take the DREP with it, and the client then asks again."""
    return pair[0].hold_device()


def test_two_containers_talk_through_memory(pair, with_agent):
    server = pair[0].listen(*RPING, "-s", "-a", SERVER)
    pair[1].start(*RPING, "-c", "-a", SERVER)

    def busy():
        return [process for process in pair[1].listed("processes") if process["counters"]["requests"] > 100]
    wait_until(lambda: len(busy()) == 2, lambda: "pings")
    assert {(process["addresses"][0], qp["peer"]["address"], qp["transport"]) for process in busy()
            for qp in process["qps"]} == {(SERVER, CLIENT, "memory"), (CLIENT, SERVER, "memory")}
    assert f"fabric {pair[0].directory}: shared\n" in pair[1].verbena("stat")
    assert server.output == ""


def test_they_need_no_route(pair, with_agent):
    pair[1].network.ip("link set eth0 down")
    server = pair[0].listen(*RPING, "-s", "-a", SERVER, "-C", 3)
    assert pair[1].run(*RPING, "-c", "-a", SERVER, "-C", 3, "-v").count("ping data") == 3
    server.finish()


@pytest.mark.parametrize("program", ["rc", "uc", "ud", "srq"])
@pytest.mark.parametrize("gid", [0, 1])
def test_pingpong_that_sleeps_for_events(pair, with_agent, program, gid):
    command = [f"ibv_{program}_pingpong", "-g", gid, "-e", "-n", 100]
    server = pair[0].start(*command)
    server.wait_for_tcp_port(18515)
    assert "100 iters" in pair[1].run(*command, SERVER)
    server.finish()


def test_each_has_its_own_addresses_and_follows_them(pair):
    holders = [container.hold_device() for container in pair]
    assert [container.gids() for container in pair] == [{"127.0.0.1", SERVER}, {"127.0.0.1", CLIENT}]
    pair[1].network.ip("address add 10.78.0.2/24 dev eth0")
    holders[1].wait_for_output("GID_CHANGE")
    wait_until(lambda: "10.78.0.2" in pair[1].gids(), lambda: "the new address")
    assert "10.78.0.2" not in pair[0].gids()
    assert "ffff:0a4d:0002" in pair[1].run("cat", "/sys/class/infiniband/verbena0/ports/1/gids/1")


def test_each_has_its_own_ports_and_loopback(pair, with_agent):
    servers = [container.listen(*RPING, "-s", "-a", "0.0.0.0", "-P", "-v") for container in pair]
    for container, address, count in (0, "127.0.0.1", 1), (1, "127.0.0.1", 2), (0, CLIENT, 4), (1, SERVER, 8):
        pair[container].run(*RPING, "-c", "-a", address, "-C", count)
    assert [server.output.count("server ping data") for server in servers] == [1 + 8, 2 + 4]


def test_an_address_of_no_member_is_refused_at_once(pair, with_agent):
    pair[0].listen(*RPING, "-s", "-a", "0.0.0.0")
    assert "REJECTED" in pair[1].run(*RPING, "-c", "-a", "10.77.0.9", status=255)
    assert "REJECTED" in pair[1].run(*RPING, "-c", "-a", "127.0.0.1", status=255)


def test_the_fabric_outlives_the_container_with_its_agent(pair, with_agent):
    server = pair[1].listen(*RPING, "-s", "-a", CLIENT, "-P")
    agents = pair[0].network.agents()
    with_agent.kill()
    wait_until(lambda: set(pair[0].network.agents()) - set(agents), lambda: "a new agent")
    assert pair[0].run(*RPING, "-c", "-a", CLIENT, "-C", 3, "-v").count("ping data") == 3
    assert "verbena:" not in server.output


def test_the_death_of_a_container_and_its_agent_is_noticed_by_the_peer(pair):
    server = pair[0].listen(*RPING, "-s", "-a", SERVER)
    client = pair[1].start(*RPING, "-c", "-a", SERVER, "-v")
    client.wait_for_output("ping data")
    server.kill()
    # If a SEND fails first, rping ends without reading the CM's event.
    client.wait_for_output("DISCONNECT EVENT|the peer's process, pid 1, has ended")


def test_nothing_that_is_left_blocks_the_next_run(host, pair, directory):
    pair[0].listen(*RPING, "-s", "-a", SERVER).kill()
    wait_until(lambda: not host.agents(), lambda: "the agent's end")
    (directory / "verbena-proof-1").touch()
    (directory / "notes").touch()
    assert len(os.listdir(directory)) == 3
    host.run_pair([*RPING, "-s", "-a", SERVER, "-C", 1], [*RPING, "-c", "-a", SERVER, "-C", 1],
                  options=["--share", directory])
    wait_until(lambda: os.listdir(directory) == ["notes"], lambda: "an empty directory")


def test_a_fault_reaches_a_sleeping_program_in_another_container(pair):
    sleeper = pair[0].start("/usr/bin/python3", "-u", "-c", """if True:
        from pyverbs import cq, device, enums, mr, pd, qp, wr
        context = device.Context(name="verbena0")
        channel = cq.CompChannel(context)
        domain, completions = pd.PD(context), cq.CQ(context, 4, None, channel)
        wanted = qp.QPInitAttr(enums.IBV_QPT_UD, scq=completions, rcq=completions, cap=qp.QPCap())
        own = qp.QP(domain, wanted, qp.QPAttr())
        region = mr.MR(domain, 64, enums.IBV_ACCESS_LOCAL_WRITE)
        own.post_recv(wr.RecvWR(num_sge=1, sg=[wr.SGE(region.buf, 64, region.lkey)]))
        completions.req_notify()
        print("QP", own.qp_num, "sleeps")
        channel.get_cq_event(completions)
        completions.ack_events(1)
        assert completions.poll()[1][0].status == enums.IBV_WC_WR_FLUSH_ERR""")
    pair[1].verbena("fault", "qp-error", sleeper.wait_for_output(r"QP (\d+) sleeps")[1])
    sleeper.finish()


def test_a_datagram_needs_an_address_of_its_receiver(pair, with_agent):
    assert "is no address of that QP's process" in pair[1].run("/usr/bin/python3", "-c", """if True:
        from pyverbs import addr, cq, device, enums, mr, pd, qp, wr
        context = device.Context(name="verbena0")
        domain, completions = pd.PD(context), cq.CQ(context, 4)
        wanted = qp.QPInitAttr(enums.IBV_QPT_UD, scq=completions, rcq=completions, cap=qp.QPCap())
        own = qp.QP(domain, wanted, qp.QPAttr())
        elsewhere = addr.GlobalRoute(addr.GID("0000:0000:0000:0000:0000:ffff:0a4d:0001"), sgid_index=1)
        region = mr.MR(domain, 8, 0)
        request = wr.SendWR(num_sge=1, sg=[wr.SGE(region.buf, 8, region.lkey)])
        request.set_wr_ud(addr.AH(domain, attr=addr.AHAttr(gr=elsewhere, is_global=1)), own.qp_num, 0)
        own.post_send(request)""")


def test_sockets_move_between_containers(pair, with_agent, tmp_path):
    log = tmp_path / "sockets.jsonl"
    log.touch()
    options = ["--sockets", "--sockets-after", 0, "--sockets-log", log]
    server = pair[0].start("/usr/bin/python3", "-c", """if True:
        import socket
        peer, _ = socket.create_server(("", 7000)).accept()
        while data := peer.recv(100): peer.sendall(data)""", options=options)
    server.wait_for_tcp_port(7000)
    pair[1].run("/usr/bin/python3", "-c", f"""if True:
        import itertools, socket
        peer = socket.create_connection(("{SERVER}", 7000))
        for number in itertools.count():
            peer.sendall(message := str(number).encode())
            assert peer.recv(100) == message
            if number % 1000 == 999 and '"moved"' in open("{log}").read(): break""",
                options=options)
    server.finish()


def test_the_directory_is_made_for_the_user_and_group_whatever_the_umask(host, directory):
    host.start_plain("sh", "-c", 'umask 077 && verbena run --share fabric/ -- ibv_devinfo').finish()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o2770
    assert [path.name for path in host.folder.glob("fabric*")] == ["fabric"]


def test_a_path_may_be_long_odd_and_different_for_each_member(host, tmp_path):
    directory = tmp_path / ("a 'b' $é" + "x" * 200)
    server = host.start(*RPING, "-s", "-a", "127.0.0.1", "-C", 1, options=["--share", directory, "--fabric", "one"])
    wait_until((directory / "verbena-agent").exists, lambda: "the agent")
    (tmp_path / "link").symlink_to(directory)
    wait_until(lambda: Container(host, directory).listed("listeners"), lambda: "the listener")
    host.run(*RPING, "-c", "-a", "127.0.0.1", "-C", 1, env={"VERBENA_SHARE": "link"})
    server.finish()


@pytest.mark.parametrize("mode, advice", [(0o777, "everyone can write to .* name a subdirectory"),
                                          (0o1777, "everyone can write to .* name a subdirectory"),
                                          (0o1770, "is sticky"), (0o550, "cannot write to")])
def test_an_unfit_directory_is_refused(host, directory, mode, advice):
    directory.mkdir()
    directory.chmod(mode)
    assert re.search(advice, host.run("true", options=["--share", directory], status=125))
    assert re.search(advice, host.run("env", f"VERBENA_SHARE={directory}", "ibv_rc_pingpong", status=1))
    assert os.listdir(directory) == []


def test_other_mistakes_are_named(host, directory):
    assert "No such file" in host.run("true", options=["--share", directory / "below"], status=125)
    assert "only through memory" in host.run("true", options=["--share", directory, "--address", "lo"], status=125)
    assert "must be a directory" in host.run("true", options=["--share", ""], status=125)
    assert "No program" in Container(host, directory).verbena("stat")
    assert not directory.exists()
    directory.touch()
    assert "Not a directory" in host.run("true", options=["--share", directory], status=125)
