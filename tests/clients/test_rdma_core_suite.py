"""rdma-core's own test suite, unmodified. It turns EOPNOTSUPP into a skip, so every skip must be accounted for."""
import gzip
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import is_on_wire

INSTALLED = Path("/usr/share/doc/rdma-core/tests")

# Tests that need not pass, by their full names, and how many there are. docs/compatibility.md gives the reasons.
EXCUSED = {
    r"test_(mlx5|efa|cuda)\w*\.": 103,
    r"DMTest|DeviceMemory": 14,
    r"test_flow\.|test_rss_traffic|_raw_qp(?!.*illegal_caps)": 11,
    r"DmaBuf": 10,
    r"test_tag_matching": 4,
    r"_huge_\w*traffic": 3,
    r"test_shared_pd": 1,
}
PASSES = 127  # Of the others.
COUNTED_RELEASE = 44


def unpack(folder):
    """Debian compresses the larger files, so the suite cannot run where it is installed."""
    shutil.copytree(INSTALLED, folder)
    for packed in folder.glob("*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
    return folder / "run_tests.py"


def outcomes(report):
    """Each test's name and its verdict, from unittest's verbose report. Other output may stand between the two."""
    _, *parts = re.split(r"(?m)^test\w* \((tests\.[\w.]+)\)", report.split("\n" + "=" * 70)[0])
    verdict = r"(?m)(?:^|\.\.\. )(ok|skipped .*|FAIL|ERROR)$"
    return {name: (re.findall(verdict, text) or ["none"])[-1] for name, text in zip(parts[::2], parts[1::2])}


def test_suite(host, tmp_path):
    if is_on_wire():
        host.need_namespace()  # It joins multicast groups.
    runner = unpack(tmp_path / "tests")
    program = host.start("/usr/bin/python3", runner, "--dev", "verbena0", "--port", 1, "--gid", 0, "-v")
    status = program.wait(timeout=300)
    results = outcomes(program.output)

    assert [name for name, verdict in results.items() if not verdict.startswith(("ok", "skipped"))] == []
    assert status == 0
    assert f"Ran {len(results)} tests" in program.output

    version = subprocess.run(["dpkg-query", "-W", "-f", "${Version}", "python3-pyverbs"], text=True,
                             stdout=subprocess.PIPE).stdout
    if not version.startswith(f"{COUNTED_RELEASE}."):
        pytest.skip(f"no test failed, but the skips of release {version} have not been gone through")
    required = {name: verdict for name, verdict in results.items() if not re.search("|".join(EXCUSED), name)}
    assert {name: verdict for name, verdict in required.items() if verdict != "ok"} == {}
    assert len(required) == PASSES
    assert {pattern: sum(bool(re.search(pattern, name)) for name in results) for pattern in EXCUSED} == EXCUSED
