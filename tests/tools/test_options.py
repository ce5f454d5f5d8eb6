"""What is mistyped is named, with what would be accepted; and --limits and --devices under real programs."""
import re

import pytest
from commands import RPING, command


@pytest.mark.parametrize("words, advice", [
    (["rnu"], "did you mean run"),
    (["run", "--fabrc=x", "--", "true"], "did you mean --fabric"),
    (["stat", "--jsno"], "did you mean --json"),
    (["fault", "port-dwn"], "did you mean port-down"),
    (["env", "--fault", "los=1%"], "has 'los=1%', but takes loss=SHARE"),
    (["env", "--fault", "loss=101%"], "as 0.01 or 1%"),
    (["env", "--fault", "loss=1%,"], "has ''"),
    (["env", "--fault", "delay=2"], "as 500us or 2ms"),
    (["env", "--fault", "fail=0:FATAL_ERR"], "N is from 1"),
    (["env", "--fault", "fail=1:SUCCESS"], "RNR_RETRY_EXC_ERR"),
    (["env", "--fault", "lose-cm=SYN"], "SIDR_REQ"),
    (["env", "--limits", "mtu=1500"], "mtu=256|512"),
    (["env", "--limits", "locked=99999999999G"], "64K"),
    (["env", "--limits", "sge=0"], "from 1"),
    (["env", "--devices", "9"], "from 1 to 8"),
    (["env", "--check=yes"], "the seed"),
    (["env", "--capture", "x", "--link-layer", "infiniband"], "--capture")])
def test_a_mistyped_word(host, words, advice):
    assert advice in command(host, *words, status=125)


def test_a_mistyped_variable(host):
    warning = r"VERBENA_FABIRC has no effect .*\W+did you mean VERBENA_FABRIC"
    assert re.search(warning, host.run("true", env={"VERBENA_FABIRC": "x"}))
    assert re.search(warning, host.run("env", "VERBENA_FABIRC=x", "ibv_devinfo"))


def test_no_variable_of_an_option_is_taken_for_a_mistake(host):
    variables = dict.fromkeys(re.findall(r"VERBENA_\w+", command(host, "run", "--help")), "")
    assert len(variables) > 10
    assert host.run("true", env=variables) == ""


def test_several_devices(host):
    three = ["--devices", "3"]
    listed = re.findall(r"(verbena\d)\s+(\w{16})", host.run("ibv_devices", options=three))
    assert [name for name, _ in listed] == ["verbena0", "verbena1", "verbena2"]
    assert len({guid for _, guid in listed}) == 3
    guids = host.run("sh", "-c", "cat /sys/class/infiniband/*/node_guid", options=three)
    assert guids.replace(":", "").split() == [guid for _, guid in listed]
    pingpong = ["ibv_rc_pingpong", "-g", 0, "-c", "-e", "-n", 10, "-p", port := host.free_port()]
    server, client = [*pingpong, "-d", "verbena1"], [*pingpong, "-d", "verbena2", "127.0.0.1"]
    for output in host.run_pair(server, client, port, options=three):
        assert "10 iters" in output


def test_programs_follow_the_limits_or_are_refused(host):
    narrow = ["--limits", "mtu=256,inline=0,atomics=no", "--limits", "sge=1,wr=16,cqe=64"]
    ping = [*RPING, "-S", 5000, "-C", 2]
    _, output = host.run_pair([*ping, "-s"], [*ping, "-c", "-v"], options=narrow)
    assert output.count("ping data") == 2
    assert "max_cqe, 64" in host.run("ibv_rc_pingpong", "-g", 0, options=narrow, status=1)
