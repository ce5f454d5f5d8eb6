"""--capture. That Wireshark decodes the file is checked in tests/roce."""
import struct

from commands import RPING, endless_rping

SEND_ONLY, READ_REQUEST, UD_SEND = 0x04, 0x0c, 0x64
REQ, REP, RTU, DREQ = 0x10, 0x13, 0x14, 0x15


def packets_in(path):
    """The IPv4 packets of a pcapng file, which must be whole blocks with one section and one interface."""
    data, blocks = path.read_bytes(), []
    while data:
        kind, size = struct.unpack_from("II", data)
        assert struct.unpack_from("I", data, size - 4) == (size,)
        blocks.append((kind, data[28:size - 4]))
        data = data[size:]
    assert [kind for kind, _ in blocks] == [0x0a0d0d0a, 1] + [6] * (len(blocks) - 2)
    return [packet for _, packet in blocks[2:]]


def opcodes(packets):
    return [packet[28] for packet in packets]


def cm_messages(packets):
    return [packet[28 + 20 + 17] for packet in packets if packet[28] == UD_SEND]


def new_requests(packets, opcode):
    """Without those that were sent again."""
    return {packet[28 + 5:28 + 8] + packet[28 + 9:28 + 12] for packet in packets if packet[28] == opcode}


def test_two_programs_and_their_agent_share_a_file(host):
    host.run_pair([*RPING, "-s", "-C", 3], [*RPING, "-c", "-C", 3], options=["--capture", "both.pcapng"])
    packets = packets_in(host.folder / "both.pcapng")
    assert cm_messages(packets)[:4] == [REQ, REP, RTU, DREQ]
    assert len(new_requests(packets, READ_REQUEST)) == 3 and len(new_requests(packets, SEND_ONLY)) == 12


def test_one_host_records_both_directions(host):
    ping = ["rping", "-a", "127.0.0.2", "-C", 3]
    server = host.start(*ping, "-s", options=["--address", "127.0.0.2", "--capture", "server.pcapng"])
    server.wait_until_blocked()
    host.run(*ping, "-c", options=["--address", "127.0.0.3"])
    server.finish()
    packets = packets_in(host.folder / "server.pcapng")
    assert cm_messages(packets)[:3] == [REQ, REP, RTU]
    for source in 2, 3:
        assert len(new_requests([packet for packet in packets if packet[15] == source], SEND_ONLY)) == 6


def test_it_is_whole_after_a_crash(host):
    for program in endless_rping(host, options=["--capture", "crash.pcapng"]):
        program.kill()
    assert opcodes(packets_in(host.folder / "crash.pcapng")).count(SEND_ONLY) > 10


def test_a_file_that_cannot_be_written_is_named(host):
    output = host.run("ibv_devinfo", options=["--capture", "/no/such/folder"], status=125)
    assert "/no/such/folder" in output
