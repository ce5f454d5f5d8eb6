"""QEMU's live migration, of a guest that keeps writing to its memory."""
import json
import random
import socket

import pytest
from harness import TIMEOUT, wait_until
from sides import SERVER_ADDRESS, need

MEMORY, PAGE = 48 << 20, 4096
PRELOADED_AT, PRELOADED = 4 << 20, 16 << 20  # Where the BIOS does not write.
FIRST_COUNTER = 0x2_0000
# It counts in the first word of each page from 128 KiB to 384 KiB, for ever.
BOOT_SECTOR = bytes.fromhex(
    "fa"        # cli
    "bb0020"    # again: mov bx, 0x2000
    "8ec3"      # page: mov es, bx
    "26ff060000"  # inc word [es:0]
    "fec7"      # inc bh
    "80ff60"    # cmp bh, 0x60
    "75f2"      # jne page
    "ebed"      # jmp again
).ljust(510, b"\0") + b"\x55\xaa"


class Guest:
    """It is driven through QMP, QEMU's monitor."""

    def __init__(self, side, folder, name, *arguments):
        self._dump = folder / f"{name}.memory"
        self._socket = socket.socket(socket.AF_UNIX)
        side.start("qemu-system-x86_64", "-accel", "tcg", "-m", f"{MEMORY}B", "-nodefaults", "-display", "none",
                   "-drive", "file=boot,format=raw,if=floppy,readonly=on", "-qmp", f"unix:{name},server,wait=off",
                   "-device", f"loader,file=preloaded,addr={PRELOADED_AT},force-raw=on", *arguments)
        wait_until(lambda: self._socket.connect_ex(name) == 0, lambda: "QEMU's monitor")
        self._socket.settimeout(TIMEOUT)
        self._answers = map(json.loads, self._socket.makefile())
        self.ask("qmp_capabilities")

    def ask(self, command, **arguments):
        self._socket.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
        answer = next(answer for answer in self._answers if "return" in answer or "error" in answer)
        assert "error" not in answer
        return answer["return"]

    def memory(self, start=0, size=MEMORY):
        self.ask("pmemsave", val=start, size=size, filename=str(self._dump))
        return self._dump.read_bytes()


def pages_that_differ(one, other):
    return [hex(at) for at in range(0, len(other), PAGE) if one[at:at + PAGE] != other[at:at + PAGE]]


@pytest.mark.parametrize("pins_all", [False, True])
def test_the_memory_arrives_whole(sides, pins_all, monkeypatch):
    need("qemu-system-x86_64")
    monkeypatch.chdir(sides.folder)  # A socket's path must be short.
    preloaded = random.Random(1).randbytes(PRELOADED)
    (sides.folder / "boot").write_bytes(BOOT_SECTOR)
    (sides.folder / "preloaded").write_bytes(preloaded)
    source = Guest(sides.client, sides.folder, "source")
    wait_until(lambda: source.memory(FIRST_COUNTER, 2) != source.memory(FIRST_COUNTER, 2), lambda: "the guest to count")
    (sides.folder / "preloaded").write_bytes(bytes(PRELOADED))
    destination = Guest(sides.server, sides.folder, "destination", "-S", "-incoming", "defer")

    for guest in source, destination:
        guest.ask("migrate-set-capabilities", capabilities=[{"capability": "rdma-pin-all", "state": pins_all}])
    destination.ask("migrate-incoming", uri=f"rdma:{SERVER_ADDRESS}:4444")
    source.ask("migrate", uri=f"rdma:{SERVER_ADDRESS}:4444")
    wait_until(lambda: source.ask("query-migrate")["status"] in ("completed", "failed"), lambda: "the migration")
    assert source.ask("query-migrate")["status"] == "completed"
    wait_until(lambda: destination.ask("query-status")["status"] != "inmigrate", lambda: "the destination")

    arrived = destination.memory()
    assert pages_that_differ(arrived, source.memory()) == []
    assert pages_that_differ(arrived[PRELOADED_AT:], preloaded) == []
    assert sides.server.bytes_carried() >= PRELOADED
