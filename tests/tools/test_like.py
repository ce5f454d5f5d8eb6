"""--like: the device reports what a pasted listing says, however it was pasted."""
import re
import shlex

import pytest
from commands import RPING, command

SMALL = {
    "max_mr_size": "0x100000000", "max_qp": "100", "max_qp_wr": "500", "max_sge": "6", "max_sge_rd": "2",
    "max_cq": "200", "max_cqe": "1000", "max_mr": "300", "max_pd": "40", "max_qp_rd_atom": "4",
    "max_qp_init_rd_atom": "8", "max_mw": "50", "max_mcast_grp": "7", "max_mcast_qp_attach": "3",
    "max_total_mcast_qp_attach": "20", "max_ah": "60", "max_srq": "9", "max_srq_wr": "90", "max_srq_sge": "5",
    "device_cap_flags": "0x00021000", "atomic_cap": "ATOMIC_GLOB (2)", "num_comp_vectors": "63"}
PORT = {"max_mtu": "2048 (4)", "active_mtu": "1024 (3)", "link_layer": "InfiniBand", "max_msg_sz": "0x40000"}
PAGING = "\tgeneral_odp_caps:\n\t\tODP_SUPPORT\n\trc_odp_caps:\n\t\tSUPPORT_SEND\n\t\tSUPPORT_SRQ\n" \
         "\tdc_odp_caps:\n\t\tSUPPORT_WRITE\n\tud_odp_caps:\n\t\tNO SUPPORT\n"
TAG_MATCHING = "\tmax_ops:\t\t32768\n\tmax_sge:\t\t1\n"


def lines(fields, indent):
    return "".join(f"{indent}{name}:\t\t{value}\n" for name, value in fields.items() if value is not None)


def port(number=1, state="PORT_ACTIVE (4)", **changes):
    return f"\t\tport:\t{number}\n" + lines({"state": state, **PORT, **changes}, "\t\t\t")


def device(name="nic0", ports=port(), **changes):
    return f"hca_id:\t{name}\n" + lines({"transport": "InfiniBand (0)", **SMALL, **changes}, "\t") + PAGING + \
        TAG_MATCHING + ports + "\n"


@pytest.fixture
def like(host, tmp_path):
    def run(text, *options, suffix="", status=0, program=("ibv_devinfo", "-v")):
        path = tmp_path / "my listing.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return host.run(*program, options=["--like", f"{path}{suffix}", *options], status=status)
    return run


def fields_of(output):
    return dict(re.findall(r"^\t+(\w+):\t+(.*)$", output, re.M))


def test_reports_the_listing(like):
    output = like(device())
    assert {**SMALL, **PORT}.items() <= fields_of(output).items()
    assert re.search(r"general_odp_caps:\s+ODP_SUPPORT\s+rc_odp_caps:\s+SUPPORT_SEND\s+SUPPORT_SRQ\s+uc_odp", output)
    assert "completion_timestamp_mask not supported" in output


def test_its_own_listing_changes_nothing(host, like):
    own = host.run("ibv_devinfo", "-v")
    assert like(own, "--quiet") == own


DOWN = port(state="PORT_DOWN (1)", active_mtu="256 (1)")
PASTES = {
    "prompt": lambda text: "me@node7:~$ ibv_devinfo -v\n" + text + "me@node7:~$ ",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "spaces": lambda text: text.expandtabs(),
    "byte order mark": lambda text: "\ufeff" + text,
    "web page": lambda text: "```\n" + text.replace("\t", "\u00a0 ") + "```",
    "quoted mail": lambda text: re.sub("(?m)^", ">> ", text),
    "pdsh": lambda text: re.sub("(?m)^", "node7: ", text),
    "one line": lambda text: " ".join(text.split()),
    "no last newline": str.rstrip,
    "coloured prompt": lambda text: "\x1b[01;32mme\x1b[00m$ ibv_devinfo -v\n\x1b[0m" + text,
    "later release": lambda text: text.replace("\tmax_cq:", "\tmax_comp_cntr:\t12\n\tnews not supported\n\tmax_cq:"),
    "old release": lambda text: text.replace("InfiniBand\n", "IB\n"),
    "brief listing first": lambda text: "hca_id:\tnic0\n" + port() + text,
    "idle device first": lambda text: device("idle", DOWN, max_qp="1") + text + device("last", max_qp="2"),
    "idle port first": lambda text: device(ports=DOWN + port(2))}


@pytest.mark.parametrize("paste", PASTES)
def test_reads_it_as_it_was_pasted(like, paste):
    assert {**SMALL, **PORT}.items() <= fields_of(like(PASTES[paste](device()))).items()


@pytest.mark.parametrize("text, message", [
    (device(max_qp_wr="5OO"), "line 5 .*: max_qp_wr is '5OO', but must be a number"),
    (device(max_sge="").replace("\n", "\r\n"), "line 6 .*: max_sge is '', but"),
    (device(max_cq="-1"), "line 8 .*: max_cq is '-1'"),
    (device(max_pd="0"), "line 11 .*: max_pd is '0', but must be at least 1"),
    (device(atomic_cap="some"), "line 23 .*: atomic_cap is 'some'"),
    (device(ports=port(active_mtu="1500")), "line 39 .*: active_mtu is '1500'"),
    (device().split("Band\n")[0], "line 40 .*: link_layer is 'Infini'"),
    (device(ports=port(link_layer=None)), "line 36 .*lacks link_layer; is the paste cut short"),
    (device(ports=""), "line 1 .*nic0 is listed without a port"),
    ("$ ibv_devinfo\nhca_id:\tnic0\n" + port(), "line 2 .*run ibv_devinfo with -v"),
    (device().encode("utf-16"), "line 1 .*UTF-16"),
    ("", "no line .* has 'hca_id:'")], ids=lambda value: value if isinstance(value, str) and "\n" not in value else "")
def test_names_the_line_that_it_cannot_read(like, text, message):
    assert re.search(message, like(text, status=125))


def test_refuses_what_is_no_listing(host):
    for name, message in [("connectx", "neither a file nor one of connectx6"), ("/dev/zero", "more than 16 MiB"),
                          ("/", "Is a directory")]:
        assert message in command(host, "env", "--like", name, status=125)


def test_says_which_device_it_took_and_takes_another_on_request(like):
    two = device() + device("nic1", max_qp="77")
    assert re.search(r"all of nic0 .*\n(.*\n)*.*FILE:DEVICE .*: nic1\n", like(two))
    assert fields_of(like(two, suffix=":nic1"))["max_qp"] == "77"
    assert "has 'hca_id: nic2'" in like(two, suffix=":nic2", status=125)


def test_says_once_what_it_cannot_imitate(like):
    large = device(max_qp="999999", max_pd=None, device_cap_flags="0x20000000", transport="iWARP (1)")
    output = like(large, program=("sh", "-c", "ibv_devinfo -v; verbena run -- ibv_devinfo -v"))
    assert output.count("cannot imitate") == 1
    for words in ["lower here: max_qp 16384\n", "missing here: flow steering\n", "as they are: max_pd\n", "is iWARP"]:
        assert words in output
    assert re.findall(r"\tmax_qp:\s+(\d+)", output) == ["16384", "16384"]


def test_other_options_override_it(like):
    fields = fields_of(like(device(), "--limits", "wr=600,max_cq=5,mtu=4096", "--link-layer", "ethernet"))
    assert [fields[name] for name in ["max_qp_wr", "max_cq", "active_mtu", "link_layer", "max_qp"]] == \
        ["600", "5", "4096 (5)", "Ethernet", "100"]
    output = like(device(), "--transport", "roce")
    assert fields_of(output)["link_layer"] == "Ethernet" and "RoCEv2 needs Ethernet" in output


def test_reads_a_pipe_once_for_a_whole_shell(host):
    script = f'eval "$(printf %s {shlex.quote(device())} | verbena env --like /dev/stdin)"; ibv_devinfo -v; ' \
             "cat /sys/class/infiniband/verbena0/ports/1/link_layer"
    output = host.start_plain("sh", "-c", script).finish()
    assert fields_of(output)["max_qp"] == "100" and output.endswith("\nInfiniBand\n")


@pytest.mark.parametrize("name, sges, link_layer", [
    ("connectx6", "30", "Ethernet"), ("connectx6-ib", "30", "InfiniBand"), ("e810", "13", "Ethernet"),
    ("rxe", "32", "Ethernet")])
def test_a_built_in_adapter_carries_rping(host, name, sges, link_layer):
    output = host.run("ibv_devinfo", "-v", options=["--like", name])
    assert [fields_of(output)[field] for field in ["max_sge", "link_layer"]] == [sges, link_layer]
    assert "not in the listing" not in output
    ping = [*RPING, "-S", 5000, "-C", 2]
    assert host.run_pair([*ping, "-s"], [*ping, "-c", "-v"], options=["--like", name])[1].count("ping data") == 2
