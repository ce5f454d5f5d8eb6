"""The rows for what looking inside costs."""
from programs import perftest, perftest_time, verbena
from row import KIB, MESSAGES, MICROSECONDS, SIZE_NAMES, Reference, Row, Unit, bandwidth

CHECKED_MESSAGES = 5000


def checked(name: str, unit: Unit, program: str, size: int) -> Row:
    def measure() -> float:
        both = verbena(["--check"])
        return perftest_time(program, size, CHECKED_MESSAGES, (), (both, both))
    return Row(name, f"`--check`: `{program}`, {SIZE_NAMES[size]}", unit, measure,
               Reference("unchecked", perftest(program, size)))


ROWS = [
    checked("check-send-lat", MICROSECONDS, "ib_send_lat", 8),
    checked("check-send-rate", MESSAGES, "ib_send_bw", 8),
    checked("check-write-bw", bandwidth(64 * KIB), "ib_write_bw", 64 * KIB),
]
