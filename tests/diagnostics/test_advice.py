"""When a connection finds nobody, the message names what really differs."""
import re

import pytest
from harness import IS_ROOT, as_user

NOBODY = 65534


def listen(host, address="127.0.0.1", options=(), before=()):
    server = host.start_plain(*before, "verbena", "run", *options, "--", "rping", "-s", "-a", address, "-C", 1)
    host.wait_for_listener()
    return server


def dial(host, address="127.0.0.1", options=()):
    return host.start("rping", "-c", "-a", address, "-C", 1, options=options)


@pytest.mark.parametrize("server, client, advice", [
    (["--fabric", "other"], [], "runs with --fabric other, unlike this one"),
    ([], ["--capture", "one.pcapng"], "runs without --capture, unlike this one; .*--transport roce"),
    (["--capture", "one.pcapng"], [], "runs with --capture, and this one without; .*--transport roce"),
    (["--fault", "loss=0.01"], [], "runs with --fault, and this one without"),
    (["--transport", "roce"], [], "runs with --transport roce, and this one without"),
    (["--address", "127.0.0.1"], [], "runs with --address, and this one without"),
    (["--address", "127.0.0.1", "--udp-port", "5000"], ["--address", "127.0.0.1"],
     "has --udp-port 5000, and this one 4791"),
    (["--share", "shared"], [], "runs with --share .*/shared, and this one without"),
    (["--share", "shared"], ["--share", "another"], "runs with --share .*/shared, and this one with another"),
    ([], ["--share", "shared"], "runs without --share")])
def test_names_the_option_that_differs(host, server, client, advice):
    listen(host, options=server)
    output = dial(host, options=client).finish(255)
    assert re.search(f"status 8 .*\n  the program that listens on that port {advice}", output)


@pytest.mark.skipif(not IS_ROOT, reason="only root can run a program as another user")
def test_names_the_other_user(host):
    listen(host, before=as_user(NOBODY))
    assert f"runs as user {NOBODY}, and this one as user 0; give both the same --share" in dial(host).finish(255)
    assert f"User {NOBODY} has fabric {host.fabric}" in host.start_plain("verbena", "stat").finish()


def test_blames_nobody_who_listens_on_another_port(host):
    listen(host, options=["--fabric", "other"])
    output = host.run("rping", "-c", "-a", "127.0.0.1", "-p", 9, status=255)
    assert "nobody listens on port 9 of 127.0.0.1" in output and "--fabric" not in output


def test_names_the_address_of_the_listener(host):
    listen(host, "127.0.0.2")
    assert re.search(r"status 28 .*\n  the program on that port listens only on 127.0.0.2", dial(host).finish(255))


def test_explains_a_silent_host(host):
    dial(host, "127.0.0.3", ["--address", "127.0.0.2"]).wait_for_output(
        r"127.0.0.3 has had no answer for 2 s \[connect-waiting\]\n  nothing has come back from UDP port 4791")


def test_explains_a_host_that_is_silent_for_want_of_an_address(host):
    listen(host, "127.0.0.3")
    dial(host, "127.0.0.3", ["--address", "127.0.0.2"]).wait_for_output("no answer .*\n.* runs without --address")


def test_says_nothing_of_a_host_that_answers(host):
    host.start("rping", "-s", "-a", "127.0.0.3", options=["--address", "127.0.0.3"])
    host.wait_for_listener()
    output = host.run("timeout", 3, "rping", "-c", "-a", "127.0.0.3", options=["--address", "127.0.0.2"], status=124)
    assert "verbena:" not in output


@pytest.fixture
def with_address(host):
    host.ip("link add eth0 up type veth peer name other")
    host.ip("link set other up")
    host.ip("address add 10.77.0.1/24 dev eth0")
    return ["--address", "10.77.0.1"]


def test_localhost_is_the_fabric_under_address(host, with_address):
    assert "nobody listens" in dial(host, options=with_address).finish(255)
    server = listen(host, "0.0.0.0", with_address)
    dial(host, options=with_address).finish()
    server.finish()


def test_localhost_is_the_fabric_that_has_it(host):
    server = listen(host, options=["--address", "127.0.0.1"])
    dial(host, options=["--address", "127.0.0.2"]).finish()
    server.finish()


def test_a_listener_on_localhost_needs_that_address(host, with_address):
    listen(host, options=with_address)
    assert "add --address 127.0.0.1" in dial(host, options=with_address).finish(255)


def test_names_the_mtu_and_its_cure_works(host, with_address):
    server = listen(host, "10.77.0.1", with_address)
    output = dial(host, "10.77.0.1", ["--address", "127.0.0.2"]).finish(255)
    cure = re.search(r"status 26 .*\n  the path's MTU of 4096 bytes .* with (--limits \S+)", output)[1].split()
    dial(host, "10.77.0.1", ["--address", "127.0.0.4", *cure]).finish()
    server.finish()


def test_names_the_fabric_of_a_qp_that_is_connected_by_hand(host):
    command = ["ibv_rc_pingpong", "-g", 0, "-n", 1]
    host.start(*command, options=["--fabric", "other"]).wait_for_tcp_port(18515)
    assert "The program that probably has it runs with --fabric other" in host.run(*command, "127.0.0.1", status=1)


BINDING = """if True:
    import sys, time
    from pyverbs import cm_enums, cmid, pyverbs_error
    def bind(port):
        made = cmid.CMID(creator=channel, port_space=cm_enums.RDMA_PS_TCP)
        try:
            made.bind_addr(cmid.AddrInfo(src="127.0.0.1", src_service=str(port), port_space=cm_enums.RDMA_PS_TCP,
                                         flags=cm_enums.RAI_PASSIVE))
            return made
        except pyverbs_error.PyverbsError:
            return None
    channel = cmid.CMEventChannel()
    held = [bind(port) for port in range(7000, 7005)]
    found = [bind(port) for port in range(7000, int(sys.argv[1]))]
    print(sum(map(bool, found)), "found", flush=True)
    time.sleep(float(sys.argv[2]))"""


def test_a_search_for_a_free_port_is_no_failure(host):
    assert host.run("/usr/bin/python3", "-c", BINDING, 7006, 1.2) == "1 found\n"


@pytest.mark.parametrize("seconds_to_live", [0, 600])
def test_a_port_that_stays_taken_is_explained(host, seconds_to_live):
    program = host.start("/usr/bin/python3", "-c", BINDING, 7001, seconds_to_live)
    program.wait_for_output(rf"\[port-taken\]\n  port 7000 of 127.0.0.1 is taken by pid {program.pid}")


def test_ebusy_names_what_is_in_the_way(host):
    output = host.run("/usr/bin/python3", "-c", """if True:
        from ctypes import CDLL, c_void_p, c_uint32, create_string_buffer
        verbs = CDLL("libibverbs.so.1")
        for name in "get_device_list", "open_device", "alloc_pd", "reg_mr":
            getattr(verbs, "ibv_" + name).restype = c_void_p
        context = c_void_p(verbs.ibv_open_device(c_void_p.from_address(verbs.ibv_get_device_list(None))))
        domain, buffer = c_void_p(verbs.ibv_alloc_pd(context)), create_string_buffer(8)
        for _ in range(3):
            region = verbs.ibv_reg_mr(domain, buffer, 8, 0)
            print("lkey", hex(c_uint32.from_address(region + 36).value), flush=True)
            assert verbs.ibv_dealloc_pd(domain) == 16""")
    one, two, three = (f"the region with {key}" for key in re.findall(r"(?m)^lkey \w+", output))
    assert re.findall("still used by (.*);", output) == [one, f"{two} and {one}", f"{three} and {two}, and by 1 more"]
