"""The rows for what a call costs beside many objects that have no part in it."""
from typing import Optional

from programs import BUILD, Command, Measure, last_figure, output_of, verbena
from row import MICROSECONDS, MILLISECONDS, Reference, Row, Unit

WIRE = ["--transport", "roce"]


def beside(name: str, count: int, options: Command) -> Measure:
    return lambda: last_figure(output_of([*verbena(options), BUILD / "bench" / "bystanders", name, count]))


def rows(name: str, work: str, target: Optional[float] = 1.5, unit: Unit = MICROSECONDS, options: Command = (),
         limit: Optional[float] = None) -> list[Row]:
    """`work` has a place for the number of bystanders."""
    prefix = "beside-roce" if options else "beside"
    return [Row(f"{prefix}-{name}-{count}", work.format(f"{count:,}"), unit, beside(name, count, options),
                Reference("none", beside(name, 0, options), target), limit=limit, crosses_cores=False)
            for count in (1000, 10_000)]


ROWS = [
    *rows("deregister", "register and deregister beside {} idle CQs that have had a sender"),
    *rows("empty-poll", "empty poll beside {} QPs that wait for a receive", None, limit=0.1),
    *rows("sleep", "processor time of a second's sleep beside {} more waiting QPs", None, MILLISECONDS, limit=20),
    *rows("event", "arm, send and take the event, beside {} idle CQs of the channel"),
    *rows("first-message", "first message to a CQ, beside {} CQs that have a sender"),
    *rows("qp-life", "create and destroy a QP beside {} XRC targets and unpolled completions"),
    *rows("absent-datagram", "datagram to an absent process, in turn with {} other absent QPs"),
    *rows("many-qps", "RoCE: a SEND of 256 B on each of 16 QPs and {} more, per message", options=WIRE),
    *rows("sleep", "RoCE: processor time of a second's sleep beside {} more waiting QPs", None, MILLISECONDS, WIRE),
]
