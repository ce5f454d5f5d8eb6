"""librpma: a client changes a file that the server has mapped."""
import random
import subprocess
from pathlib import Path

import pytest
from sides import SERVER_ADDRESS, need

PORT, SIZE = 7204, 3 << 20


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The ordinary build does not have it, so that it does not need librpma."""
    need("/usr/include/librpma.h")
    path = tmp_path_factory.mktemp("programs") / "remote_file"
    source = Path(__file__).with_name("remote_file.cpp")
    subprocess.run(["c++", "-std=c++20", "-Wall", "-Werror", source, "-o", path, "-lrpma"], check=True)
    return path


def test_two_files_are_exchanged(sides, program):
    theirs, ours = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))
    (sides.folder / "served").write_bytes(theirs)
    (sides.folder / "own").write_bytes(ours + bytes(SIZE))
    server = sides.server.start(program, "serve", SERVER_ADDRESS, PORT, "served")
    sides.server.wait_for_port(PORT)
    assert sides.client.run(program, "exchange", SERVER_ADDRESS, PORT, "own") == ""
    assert server.finish() == ""
    are_right = [(sides.folder / "served").read_bytes() == b"complete" + ours[8:],
                 (sides.folder / "own").read_bytes() == ours + theirs]
    assert are_right == [True, True]
    assert sides.server.bytes_carried() >= SIZE
