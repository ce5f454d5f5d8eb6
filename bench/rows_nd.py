"""The rows for NetworkDirect, each beside the same loop on the verbs."""
from typing import Optional

from programs import BUILD, Command, Measure, last_figure, output_of, verbena
from row import KIB, MESSAGES, MIB, MICROSECONDS, SIZE_NAMES, Reference, Row, Unit, bandwidth


def loop(name: str, size: int, options: Command) -> Measure:
    return lambda: last_figure(output_of([*verbena(options), BUILD / "bench" / "nd_workloads", name, size]))


def rows(prefix: str, note: str, options: Command) -> list[Row]:
    def beside_verbs(name: str, work: str, kind: str, size: int, unit: Unit, target: Optional[float] = None) -> Row:
        return Row(f"{prefix}-{name}", f"{note}{work}, {SIZE_NAMES[size]}", unit, loop(f"nd-{kind}", size, options),
                   Reference("verbs", loop(f"verbs-{kind}", size, options), target))

    return [
        beside_verbs("send-lat", "`Send` ping-pong", "latency", 8, MICROSECONDS, 1.15),
        *(beside_verbs(f"{kind}-bw", f"`{kind.title()}` stream", kind, size, bandwidth(size), 0.95)
          for kind, size in (("send", 64 * KIB), ("write", MIB), ("read", MIB))),
        beside_verbs("send-rate", "`Send` stream", "send", 8, MESSAGES),
        Row(f"{prefix}-batch-lat", f"{note}ping-pong of 16 `Send`s in a batch, 8 B each", MICROSECONDS,
            loop("nd-batches", 8, options), Reference("one by one", loop("nd-bursts", 8, options))),
    ]


ROWS = [*rows("nd", "NetworkDirect: ", []), *rows("nd-roce", "NetworkDirect over RoCEv2: ", ["--transport", "roce"])]
