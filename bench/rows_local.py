"""The rows for the transport through memory."""
from typing import Optional

from programs import BUILD, Measure, added_resident_bytes, cmtime, floor, perftest, ucx, way, workload
from row import (CACHE_LINE, COUNT, GIB, KIB, KIBIBYTES, MEBIBYTES, MESSAGES, MIB, MICROSECONDS, MILLISECONDS,
                 SIZE_NAMES, Reference, Row, Unit, bandwidth, slug)

ALWAYS = ["--map", "always"]
DENIED = [BUILD / "tests" / "support" / "deny_cross_memory"]
ONLY_RELAY = [*DENIED, "--and-descriptors"]


def beside_ucx(test: str, size: int, target: Optional[float] = None) -> Reference:
    return Reference(f"UCX `{test}`", ucx(test, size), target)


def beside_cache_line(target: Optional[float] = None) -> Reference:
    return Reference("cache line", CACHE_LINE, target)


def beside_memcpy(size: int, target: Optional[float] = None) -> Reference:
    return Reference("memcpy", floor("memcpy", size), target)


def beside_cross_memory(size: int, target: Optional[float] = None) -> Reference:
    return Reference("`process_vm_writev`", way("cross-memory", size), target)


def beside_memory_file(verb: str, size: int, target: float) -> Reference:
    """A small WRITE is timed until its bytes land, and everything else until the call returns."""
    name = "memory-file-read" if verb == "read" else "memory-file-latency" if size == 8 else "memory-file"
    return Reference(f"`p{verb}` on the memory file", way(name, size), target)


BY_DEFAULT = [
    Row("send-lat", "`ib_send_lat`, 8 B", MICROSECONDS, perftest("ib_send_lat", 8),
        beside_ucx("tag_lat", 8, 1), beside_cache_line()),
    Row("send-lat-2kib", "`ib_send_lat`, 2 KiB", MICROSECONDS, perftest("ib_send_lat", 2 * KIB),
        beside_ucx("tag_lat", 2 * KIB, 1), beside_cache_line()),
    Row("write-lat", "`ib_write_lat`, 8 B", MICROSECONDS, perftest("ib_write_lat", 8),
        Reference("`process_vm_writev`", way("cross-memory-latency", 8)), beside_memory_file("write", 8, 1.3)),
    Row("read-lat", "`ib_read_lat`, 8 B", MICROSECONDS, perftest("ib_read_lat", 8),
        floor=beside_memory_file("read", 8, 1.3)),
    Row("send-rate", "`ib_send_bw`, 8 B", MESSAGES, perftest("ib_send_bw", 8), beside_ucx("tag_bw", 8, 1.5)),
    *(Row(f"{verb}-bw", f"`ib_{verb}_bw`, 1 MiB", bandwidth(MIB), perftest(f"ib_{verb}_bw", MIB),
          beside_ucx("tag_bw", MIB), beside_cross_memory(MIB, 0.9)) for verb in ("write", "read")),
    Row("send-bw-64kib", "`ib_send_bw`, 64 KiB", bandwidth(64 * KIB), perftest("ib_send_bw", 64 * KIB),
        beside_ucx("tag_bw", 64 * KIB, 1), beside_cross_memory(64 * KIB)),
    Row("send-bw-1mib", "`ib_send_bw`, 1 MiB", bandwidth(MIB), perftest("ib_send_bw", MIB),
        beside_ucx("tag_bw", MIB, 1.5), beside_memcpy(MIB, 1.2)),
    Row("ud-lat", "`ib_send_lat -c UD`, 8 B", MICROSECONDS, perftest("ib_send_lat", 8, "-c", "UD"),
        Reference("RC", perftest("ib_send_lat", 8), 1.3), beside_cache_line()),
    Row("many-qps-lat", "SEND latency, one of 1,000 QPs on one CQ", MICROSECONDS, workload("ping-pong", 1000),
        Reference("one QP", workload("ping-pong", 1), 1.5), beside_cache_line()),
    Row("many-qps-in-turn", "the same, all 1,000 in turn", MICROSECONDS, workload("ping-pong-in-turn", 1000),
        Reference("one QP", workload("ping-pong", 1), 1.5), beside_cache_line()),
    *(Row(f"denied-{verb}-lat", f"cross-memory calls denied: `ib_{verb}_lat`, 8 B", MICROSECONDS,
          perftest(f"ib_{verb}_lat", 8, launcher=DENIED), floor=beside_memory_file(verb, 8, 1.5))
      for verb in ("write", "read")),
    *(Row(f"denied-{verb}-bw", f"cross-memory calls denied: `ib_{verb}_bw`, 1 MiB", bandwidth(MIB),
          perftest(f"ib_{verb}_bw", MIB, launcher=DENIED), floor=beside_memory_file(verb, MIB, 0.9))
      for verb in ("write", "read")),
    Row("relay-write-lat", "only the relay: `ib_write_lat`, 8 B", MICROSECONDS,
        perftest("ib_write_lat", 8, launcher=ONLY_RELAY, count=5000)),
    Row("relay-write-bw", "only the relay: `ib_write_bw`, 1 MiB", bandwidth(MIB),
        perftest("ib_write_bw", MIB, launcher=ONLY_RELAY), beside_ucx("tag_bw", MIB, 1), beside_memcpy(MIB)),
    *(Row(f"stream-{slug(size)}", f"threaded, skewed stream, every byte read, {SIZE_NAMES[size]}", bandwidth(size),
          workload("stream", size), beside_ucx("tag_bw", size), beside_cross_memory(size)) for size in (64 * KIB, MIB)),
    *(Row(f"churn-{slug(size)}", f"register, send once, deregister, {SIZE_NAMES[size]}", MICROSECONDS,
          workload("churn", size), floor=beside_cross_memory(size)) for size in (4 * KIB, MIB)),
]


def moved(name: str, unit: Unit, program: str, size: int, peer: Reference, least: Reference) -> Row:
    return Row(f"always-{name}", f"`--map always`: `{program}`, {SIZE_NAMES[size]}", unit,
               perftest(program, size, options=ALWAYS), peer, least)


MOVED = [
    moved("write-lat", MICROSECONDS, "ib_write_lat", 8, beside_ucx("ucp_put_lat", 8), beside_cache_line(2)),
    *(moved(f"{verb}-bw", bandwidth(MIB), f"ib_{verb}_bw", MIB, beside_ucx("ucp_put_bw", MIB, 1),
            beside_memcpy(MIB, 0.8)) for verb in ("write", "read")),
    *(moved(f"send-bw-{slug(size)}", bandwidth(size), "ib_send_bw", size, beside_ucx("tag_bw", size, 3),
            beside_memcpy(size)) for size in (64 * KIB, MIB)),
    *(Row(f"always-churn-{slug(size)}", f"`--map always`: register, send once, deregister, {SIZE_NAMES[size]}",
          MICROSECONDS, workload("churn", size, ALWAYS), Reference("by default", workload("churn", size)))
      for size in (4 * KIB, MIB)),
]


def cost(name: str, work: str, unit: Unit, measure: Measure, peer: Optional[Reference] = None,
         limit: Optional[float] = None) -> Row:
    return Row(name, work, unit, measure, peer, limit=limit, crosses_cores=False)


COSTS = [
    cost("open", "first `ibv_open_device`, no agent running", MILLISECONDS, workload("open"), limit=20),
    cost("idle-cpu", "idle and connected for 0.5 s: processor time", MILLISECONDS, workload("idle-processor"), limit=0),
    cost("idle-wake-ups", "the same: wake-ups", COUNT, workload("idle-wake-ups"), limit=0),
    cost("idle-memory", "the same: added resident memory", MEBIBYTES, added_resident_bytes, limit=4),
    cost("create-qps", "create and connect 10,000 QPs, with 1,024 descriptors", MILLISECONDS,
         workload("create-qps", 10_000), Reference("1,000", workload("create-qps", 1000), 12)),
    cost("qp-memory", "resident memory of an idle QP", KIBIBYTES, workload("qp-bytes", 10_000), limit=16),
    cost("create-mrs", "register 100,000 MRs, with 1,024 descriptors", MILLISECONDS,
         workload("create-mrs", 100_000), Reference("10,000", workload("create-mrs", 10_000), 12)),
    *(cost(f"register-{slug(size)}", f"register and deregister {SIZE_NAMES[size]}, touched", MICROSECONDS,
           workload("register", size)) for size in (4 * KIB, MIB, GIB)),
    *(cost(f"always-register-{slug(size)}", f"`--map always`: the same, {SIZE_NAMES[size]}", MICROSECONDS,
           workload("register", size, ALWAYS), Reference("by default", workload("register", size)))
      for size in (4 * KIB, MIB)),
    cost("register-untouched", "what registering an untouched 1 GiB makes resident", KIBIBYTES,
         workload("register-untouched", GIB), limit=0),
    cost("connect-1000", "`cmtime`, 1,000 connections", MILLISECONDS, cmtime(1000),
         Reference("TCP", floor("tcp-connections", 1000), 10)),
    cost("connect-10000", "`cmtime`, 10,000 connections", MILLISECONDS, cmtime(10_000),
         Reference("1,000", cmtime(1000), 12)),
]

ROWS = BY_DEFAULT + MOVED + COSTS
