"""iSER between tgt's target and the initiator in libiscsi, which QEMU drives."""
import random

from harness import wait_until
from sides import SERVER_ADDRESS, need

TARGET, PORT = "iqn.2000-01.test:disk", 3261
INITIATOR = "iqn.2000-01.test:client"
BLOCK, BLOCKS = 128 << 10, 48  # libiscsi refuses more than 256 KiB in one iSER request.


def serve(side, disk):
    control = {"TGT_IPC_SOCKET": str(disk.parent / "control")}
    side.start("tgtd", "-f", "--iscsi", "portal=127.0.0.1:3260", "--iser", f"port={PORT},pool_sz_mb=64", env=control)
    wait_until(lambda: side.start("tgtadm", "--op", "show", "--mode", "system", env=control).wait() == 0,
               lambda: "tgtd")
    for operation, mode, *rest in [("new", "target", "--targetname", TARGET),
                                   ("new", "logicalunit", "--lun", 1, "--backing-store", disk),
                                   ("bind", "target", "--initiator-address", "ALL"),
                                   ("bind", "target", "--initiator-name", INITIATOR)]:
        side.run("tgtadm", "--lld", "iser", "--op", operation, "--mode", mode, "--tid", 1, *rest, env=control)


def test_blocks_are_read_and_written(sides):
    need("tgtd", "qemu-io")
    disk, size = sides.folder / "disk", BLOCK * BLOCKS
    disk.write_bytes(b"".join(bytes([number]) * BLOCK for number in range(BLOCKS)))
    block = random.Random(1).randbytes(BLOCK)
    (sides.folder / "block").write_bytes(block)
    serve(sides.server, disk)

    reads = [f"read -P {number} {number * BLOCK} {BLOCK}" for number in range(BLOCKS)]
    writes = [f"write -s block {number * BLOCK} {BLOCK}" for number in range(BLOCKS)]
    image = (f"driver=iscsi,transport=iser,portal={SERVER_ADDRESS}:{PORT},target={TARGET},lun=1,"
             f"initiator-name={INITIATOR}")
    output = sides.client.run("qemu-io", "--image-opts", image, *(f"-c{command}" for command in [*reads, *writes]))
    assert output.count(f"read {BLOCK}/{BLOCK} bytes") == BLOCKS and "verification failed" not in output
    assert disk.read_bytes() == block * BLOCKS
    assert sides.server.bytes_carried() >= size
