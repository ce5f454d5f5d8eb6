"""A row of the table: what is measured, what it is compared with, and the target."""
from dataclasses import dataclass
from typing import Optional

from programs import Measure, floor

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZE_NAMES = {8: "8 B", 2 * KIB: "2 KiB", 4 * KIB: "4 KiB", 64 * KIB: "64 KiB", MIB: "1 MiB", GIB: "1 GiB"}
CACHE_LINE = floor("cache-line")


@dataclass(frozen=True)
class Unit:
    """Shows a cost as it is, or as a rate, of which more is better."""
    name: str
    scale: float
    is_rate: bool = False

    def convert(self, cost: float) -> float:
        return self.scale / cost if self.is_rate else self.scale * cost


MICROSECONDS, MILLISECONDS = Unit("µs", 1e6), Unit("ms", 1e3)
KIBIBYTES, MEBIBYTES, COUNT = Unit("KiB", 1 / KIB), Unit("MiB", 1 / MIB), Unit("", 1)
THOUSANDS, MESSAGES = Unit("k/s", 1e-3, is_rate=True), Unit("M/s", 1e-6, is_rate=True)


def bandwidth(size: int) -> Unit:
    return Unit("GB/s", size / 1e9, is_rate=True)


@dataclass(frozen=True)
class Reference:
    label: str
    measure: Measure
    target: Optional[float] = None  # For Verbena's figure over this one: at least so for a rate, else at most.


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    unit: Unit
    measure: Measure
    peer: Optional[Reference] = None
    floor: Optional[Reference] = None
    limit: Optional[float] = None  # The most that the figure may be, in its unit.
    crosses_cores: bool = True  # Whether the figure depends on the state of the cache line.


def slug(size: int) -> str:
    return SIZE_NAMES[size].replace(" ", "").lower()
