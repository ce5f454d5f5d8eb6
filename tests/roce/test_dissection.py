"""Wireshark and scapy, which owe nothing to Verbena, read the packets of specimens.cpp."""
import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import TIMEOUT, free_udp_port, read_or_empty
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import RawPcapNgReader, RawPcapReader

SPECIMENS = Path(os.environ["TEST_BUILD_DIR"]) / "tests" / "roce" / "roce_wire_tests"
UNSHARE = ["unshare", "--map-root-user", "--net"]
HAS_NAMESPACE = subprocess.run([*UNSHARE, "true"], stderr=subprocess.DEVNULL).returncode == 0
NEEDS_NAMESPACE = pytest.mark.skipif(not HAS_NAMESPACE, reason="only a namespace's administrator sees real IP headers")

RC, UC, UD = 0x00, 0x20, 0x60
SERVICE_OF_QP_TYPE = {2: RC, 3: UC, 4: UD}
OPCODES = {*range(0x15), 0x16, 0x17, *range(UC, UC + 0x0C), UD + 4, UD + 5}  # All of theirs that Wireshark knows.
MTU = 256
# The opcodes of the First, Middle, Last and Only packets.
SEGMENTED = {"Send": (0, 1, 2, 4), "SendImm": (0, 1, 3, 5), "SendInv": (0, 1, 0x16, 0x17), "Write": (6, 7, 8, 0xA),
             "WriteImm": (6, 7, 9, 0xB), "Read": (0xD, 0xE, 0xF, 0x10)}
SUCCESS, REM_ACCESS_ERR, RNR_RETRY_EXC_ERR = 0, 10, 13
SYNDROME_OF_STATUS = {SUCCESS: 0x1F, REM_ACCESS_ERR: 0x62, RNR_RETRY_EXC_ERR: 0x20 + 9}


def dissect(path, port):
    """For each packet, its fields by name without `infiniband.`, as Wireshark shows them and as bytes."""
    # Wireshark would take some of the random payloads for the protocols that it knows on top of RDMA.
    guessed = "rpcordma smb_direct iser nvme-rdma smc lnet infiniband_sdp fcoib infiniband.eoib".split()
    command = ["tshark", "-r", path, "-n", "-T", "pdml", "-Y", f"udp.dstport == {port} && !icmp && !icmpv6",
               "-o", f"infiniband.rroce.port:{port}", "-o", "ip.check_checksum:TRUE",
               "-o", "udp.ignore_ipv6_zero_checksum:TRUE",  # As the tap, like adapters, leaves it.
               *(f"--disable-protocol={name}" for name in guessed)]
    pdml = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=TIMEOUT)
    return [{field.get("name").removeprefix("infiniband."): field for field in packet.iter() if field.get("name")}
            for packet in ElementTree.fromstring(pdml.stdout)]


def shows(field, value):
    if isinstance(value, bytes):
        return bytes.fromhex(field.get("value")).rstrip(b"\0") == value
    if isinstance(value, str):
        return field.get("show") == value
    shown = field.get("show")
    return (int(shown.replace(":", ""), 16) if ":" in shown else int(shown, 0)) == value


def find(packets, expected):
    """The first packet with those fields."""
    def differences(packet):
        return {name: packet[name].get("show") if name in packet else None for name, value in expected.items()
                if name not in packet or not shows(packet[name], value)}
    nearest = min(packets, key=lambda packet: len(differences(packet)))
    assert not differences(nearest), f"no packet has {expected}"
    return nearest


@dataclass
class Recording:
    declared: list
    packets: list
    tap: Path
    capture: Path


@functools.cache
def record(address):
    folder = Path(tempfile.mkdtemp())
    tap, capture = folder / "tap.pcapng", folder / "capture.pcap"
    port = 4791 if HAS_NAMESPACE else free_udp_port()
    capturing = [*UNSHARE, sys.executable, Path(__file__).with_name("capture.py"), capture] if HAS_NAMESPACE else []
    chosen = "VerbsSpecimens.*" if ":" in address else "*Specimens.*"
    launcher = ["verbena", "run", "--transport=roce", f"--address={address}", f"--udp-port={port}", "--"]
    run = subprocess.run([*capturing, *launcher, SPECIMENS, f"--gtest_filter={chosen}"], stdout=subprocess.PIPE,
                         text=True, env={**os.environ, "VERBENA_CAPTURE": str(tap)}, timeout=TIMEOUT)
    assert run.returncode == 0, run.stdout
    declared = [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]
    return Recording(declared, dissect(capture if HAS_NAMESPACE else tap, port), tap, capture)


@pytest.fixture(params=["127.0.0.1", "::1"])
def recording(request):
    if request.param == "::1" and f"{1:032} " not in read_or_empty("/proc/net/if_inet6"):
        pytest.skip("this system has no IPv6 on loopback")
    return record(request.param)


def segments_of(request):
    """The packets that carry the request's bytes, either way."""
    kind, length, service = request["kind"], request["length"], SERVICE_OF_QP_TYPE[request["service"]]
    first, middle, last, only = SEGMENTED[kind]
    opcodes = [only] if length <= MTU else [first, *[middle] * ((length - 1) // MTU - 1), last]
    common = {"bth.destqp": request["requester" if kind == "Read" else "responder"], "bth.p_key": 0xFFFF,
              "bth.tver": 0, "bth.padcnt": 0, "bth.se": 0}
    packets = [common | {"bth.opcode": service + opcode, "bth.psn": (request["psn"] + index) % 2**24}
               for index, opcode in enumerate(opcodes)]
    packets[-1]["bth.padcnt"] = -length % 4
    packets[-1]["bth.se"] = length < MTU and kind not in ("Write", "Read")
    if kind.endswith("Imm"):
        packets[-1]["immdt"] = request["immediate"]
    if kind.endswith("Inv"):
        packets[-1]["ieth"] = request["rkey"]
    if service == UD:
        packets[0] |= {"deth.q_key": request["qkey"], "deth.srcqp": request["requester"]}
    return packets


def packets_of(request):
    kind = request["kind"]
    asking = {"bth.destqp": request["responder"], "bth.psn": request["psn"]}
    range_named = {"reth.va": request["address"], "reth.r_key": request["rkey"]}
    answer = {"bth.destqp": request["requester"], "aeth.syndrome": SYNDROME_OF_STATUS[request["status"]]}
    if kind in ("CompareSwap", "FetchAdd"):
        operands = {"bth.opcode": 0x14, "atomiceth.swapdt": request["compare_add"]} if kind == "FetchAdd" else {
            "bth.opcode": 0x13, "atomiceth.swapdt": request["swap"], "atomiceth.cmpdt": request["compare_add"]}
        return [asking | range_named | operands,
                answer | {"bth.opcode": 0x12, "bth.psn": request["psn"], "atomicacketh.origremdt": request["original"]}]
    packets = segments_of(request)
    reth = range_named | {"reth.dmalen": request["length"]}
    if kind == "Read":
        return [asking | reth | {"bth.opcode": 0x0C}, packets[0] | answer, *packets[1:-1], packets[-1] | answer]
    if kind.startswith("Write"):
        packets[0] |= reth
    if SERVICE_OF_QP_TYPE[request["service"]] == RC:
        packets[-1]["bth.a"] = 1
        packets.append(answer | {"bth.opcode": 0x11, "bth.psn": packets[-1]["bth.psn"]})
    return packets


def test_wireshark_finds_the_fields_of_every_opcode(recording):
    expected = [packet for line in recording.declared if "service" in line for packet in packets_of(line)]
    for packet in expected:
        find(recording.packets, packet)
    assert {packet["bth.opcode"] for packet in expected} == OPCODES


def test_wireshark_finds_nothing_malformed(recording):
    for packet in recording.packets:
        assert "bth.opcode" in packet and "invariant.crc" in packet
        assert [field.get("showname") for name, field in packet.items() if name.startswith("_ws.")] == []


def test_wireshark_finds_the_fields_of_every_cm_message():
    recording = record("127.0.0.1")
    [qps] = [line for line in recording.declared if line["kind"] == "connection"]
    data = bytes.fromhex("d1d2d3")

    def message(attribute, prefix="", fields=None):
        mad = {"bth.opcode": UD + 4, "bth.destqp": 1, "deth.srcqp": 1, "deth.q_key": 0x80010000, "mad.baseversion": 1,
               "mad.mgmtclass": 7, "mad.classversion": 2, "mad.method": 3, "mad.attributeid": attribute}
        return find(recording.packets, mad | {f"cm.{prefix}.{name}": value for name, value in (fields or {}).items()})

    req = message(0x10, "req", dict(
        serviceid=0x0200000000000001, localqpn=qps["client"], startpsn=qps["client_psn"], responderres=3, initdepth=4,
        retrcount=5, rnrretrcount=6, e2eflowctrl=1, srq=0, remoteresptout=21, localresptout=22, maxcmretr=13, pppmtu=4,
        transpsvctype=0, pkey=0xFFFF, prim_locallid=0xFFFF, prim_localgid_ipv4="127.0.0.1",
        prim_remotegid_ipv4="127.0.0.1", prim_tfcclass=0x28, prim_hoplim=33, prim_sl=5,
        prim_localacktout=18, private=data))
    assert req["cm.req.prim_flowlabel"].get("unmaskedvalue").startswith("abcde")  # Wireshark 4.0 shows 12 of its bits.
    client = int(req["cm.req"].get("show"), 0)
    rep = message(0x13, "rep", dict(remotecommid=client, localqpn=qps["server"], startpsn=qps["server_psn"], respres=2,
                                    initdepth=1, rnrretrcount=4, e2eflowctrl=1, srq=0, private=data))
    server = int(rep["cm.rep"].get("show"), 0)
    message(0x14, "rtu", dict(localcommid=client, remotecommid=server, private=data))
    dreq = message(0x15, "dreq", dict(localcommid=client, remotecommid=server, private=data))
    assert shows(dreq["cm.req.remoteqpneecn"], qps["server"])
    message(0x16, "drsp", dict(localcommid=server, remotecommid=client, private=data))
    message(0x12, "rej", dict(msgrej=0, reason=26, rejinfolen=2, ari=bytes.fromhex("a1a2"), private=data))

    # Of the other five Wireshark knows the header alone. Their private data shows that the fields before it add up.
    for attribute, offset in {0x11: 10, 0x17: 16, 0x18: 96, 0x19: 64, 0x1A: 84}.items():
        assert bytes.fromhex(message(attribute)["mad.data"].get("value"))[offset:].rstrip(b"\0") == data


def captured(recording):
    """Without the datagrams by which a process tries segmentation offload on a socket of its own."""
    return [packet for data, _ in RawPcapReader(str(recording.capture)) if BTH in (packet := IP(data))]


@NEEDS_NAMESPACE
def test_scapy_computes_the_same_icrc_over_the_real_ip_header():
    packets = captured(record("127.0.0.1"))
    for packet in packets:
        assert packet[BTH].compute_icrc(None) == packet.original[-4:], packet.summary()
    assert {packet[BTH].opcode for packet in packets} >= OPCODES
    assert any(packet.id > 0 for packet in packets), "the kernel split no segmented send"


@NEEDS_NAMESPACE
def test_the_tap_shows_what_was_on_the_wire():
    def without_udp_checksum(data):
        return data[:26] + data[28:]
    recording = record("127.0.0.1")
    tapped = {without_udp_checksum(data) for data, _ in RawPcapNgReader(str(recording.tap))}
    assert tapped >= {without_udp_checksum(packet.original) for packet in captured(recording)}
