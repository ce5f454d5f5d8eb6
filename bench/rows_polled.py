"""The rows for programs that are not like perftest: threaded servers that poll, and event loops that sleep."""
from programs import BUILD, Measure, last_figure, output_of, verbena, way, workload
from row import CACHE_LINE, MESSAGES, MIB, MICROSECONDS, THOUSANDS, Reference, Row, bandwidth
from rows_local import beside_ucx

CONNECTIONS = 30


def polled(name: str, size: int = 0) -> Measure:
    return lambda: last_figure(output_of([*verbena(), BUILD / "bench" / "polled", name, size]))


def event_loop(transport: str) -> Measure:
    command = [BUILD / "bench" / "event_loop", transport, CONNECTIONS]
    return lambda: last_figure(output_of([*verbena(), *command] if transport == "rdma" else command))


BESIDE_A_SEND = Reference("SEND", workload("ping-pong", 1), 2)

ROWS = [
    Row("polled-write-lat", "WRITE ping-pong, 8 B", MICROSECONDS, polled("write-latency"), BESIDE_A_SEND,
        Reference("cache line", CACHE_LINE)),
    Row("polled-atomic-lat", "fetch-and-add, from post to completion", MICROSECONDS, polled("atomic-latency"),
        BESIDE_A_SEND, Reference("cache line", CACHE_LINE)),
    Row("polled-write-rate", "WRITE stream, 8 B", MESSAGES, polled("write-rate"),
        Reference("SEND", polled("send-rate"), 0.5)),
    *(Row(f"polled-{verb}-bw", f"{verb.upper()} stream, 1 MiB, every byte read", bandwidth(MIB), polled(verb, MIB),
          beside_ucx("tag_bw", MIB, 1.5), Reference("both ends copy", way("shared-copy", MIB)))
      for verb in ("send", "write", "read")),
    Row("event-loop", f"request and reply by WRITE with immediate, {CONNECTIONS} connections, `epoll`", THOUSANDS,
        event_loop("rdma"), Reference("TCP", event_loop("tcp"), 1.75)),
]
