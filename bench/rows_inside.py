"""The rows for what --check and --capture cost."""
import tempfile

from programs import one_fabric, perftest, perftest_time, verbena
from row import KIB, MESSAGES, MICROSECONDS, SIZE_NAMES, Reference, Row, Unit, bandwidth

CHECKED_MESSAGES = 5000
CAPTURED_MESSAGES = 2000


def checked(name: str, unit: Unit, program: str, size: int) -> Row:
    def measure() -> float:
        return perftest_time(program, size, CHECKED_MESSAGES, (), one_fabric(["--check"]))
    return Row(name, f"`--check`: `{program}`, {SIZE_NAMES[size]}", unit, measure,
               Reference("unchecked", perftest(program, size)))


def captured(name: str, unit: Unit, program: str, size: int) -> Row:
    """Capturing puts local traffic on the wire, so the peer is the wire without it."""
    def measure() -> float:
        with tempfile.TemporaryDirectory() as folder:
            launchers = one_fabric([f"--capture={folder}/packets.pcapng"])
            return perftest_time(program, size, CAPTURED_MESSAGES, (), launchers)

    def uncaptured() -> float:
        both = ["env", "VERBENA_TRANSPORT=roce", *verbena()]
        return perftest_time(program, size, CAPTURED_MESSAGES, (), (both, both))
    return Row(name, f"`--capture`: `{program}`, {SIZE_NAMES[size]}", unit, measure,
               Reference("uncaptured, on the wire", uncaptured))


ROWS = [
    checked("check-send-lat", MICROSECONDS, "ib_send_lat", 8),
    checked("check-send-rate", MESSAGES, "ib_send_bw", 8),
    checked("check-write-bw", bandwidth(64 * KIB), "ib_write_bw", 64 * KIB),
    captured("capture-send-lat", MICROSECONDS, "ib_send_lat", 8),
    captured("capture-write-bw", bandwidth(64 * KIB), "ib_write_bw", 64 * KIB),
]
