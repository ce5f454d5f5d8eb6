"""The NetworkDirect examples."""
import hashlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

EXAMPLES = Path(os.environ["TEST_BUILD_DIR"]) / "examples"
PING_PONG, COPY = EXAMPLES / "nd_ping_pong", EXAMPLES / "nd_copy"
MIB = 1 << 20


def start_server(host, program, role, *rest):
    server = host.start(program, role, "127.0.0.1", 0, *rest)
    return server, server.wait_for_output(r"listening on port (\d+)\n")[1]


def copy(host, source, target, size):
    receiver, port = start_server(host, COPY, "receive", target)
    assert host.run(COPY, "send", "127.0.0.1", port, source, timeout=300) == f"copied {size} bytes\n"
    assert receiver.finish() == f"listening on port {port}\ncopied {size} bytes\n"


def test_ping_pong(host):
    server, port = start_server(host, PING_PONG, "echo")
    assert host.run(PING_PONG, "ping", "127.0.0.1", port, 200).startswith("200 round trips of")
    assert server.finish() == f"listening on port {port}\nechoed 200 messages\n"


@pytest.mark.parametrize("size", [0, 1, 4 * MIB, 9 * MIB + 7])
def test_copy(host, tmp_path, size):
    source, target = tmp_path / "source", tmp_path / "target"
    source.write_bytes(random.Random(size).randbytes(size))
    copy(host, source, target, size)
    assert target.read_bytes() == source.read_bytes()


def test_copy_fails_at_both_ends_if_the_file_cannot_be_written(host):
    receiver, port = start_server(host, COPY, "receive", "/dev/full")
    assert "copied" not in host.run(COPY, "send", "127.0.0.1", port, __file__, status=1)
    assert "No space left" in receiver.finish(status=1)


def test_a_copied_gibibyte_has_the_same_checksum(host, tmp_path):
    """Through pipes, so that it needs no disk."""
    source, target = tmp_path / "source", tmp_path / "target"
    os.mkfifo(source)
    os.mkfifo(target)
    noise = random.Random(1).randbytes(2 * MIB)

    def produce():
        checksum = hashlib.sha256()
        with open(source, "wb") as pipe:
            for index in range(1024):
                piece = noise[index * 1021:][:MIB]
                checksum.update(piece)
                pipe.write(piece)
        return checksum.hexdigest()

    def consume():
        checksum = hashlib.sha256()
        with open(target, "rb") as pipe:
            while piece := pipe.read(MIB):
                checksum.update(piece)
        return checksum.hexdigest()

    pool = ThreadPoolExecutor(2)
    produced, consumed = pool.submit(produce), pool.submit(consume)
    copy(host, source, target, 1024 * MIB)
    assert consumed.result() == produced.result()
