"""The form of explanations, and where they go."""
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from running import CHECK, FINDINGS, run, run_with_names


def test_names_both_sides_and_sums_up_the_flushes():
    output = run("write_past_the_end")
    pid = re.search(r"the target was pid (\d+)", output)[1]
    assert re.search(r"(?m)^verbena: RDMA WRITE \(wr_id 7, QP 0x\w+\) failed with IBV_WC_REM_ACCESS_ERR\n"
                     rf"  it writes 4096 bytes at 0x\w+, but rkey 0x\w+ \(pid {pid}\) ends 96 bytes earlier$", output)
    assert re.findall(r"flushed (\d+) request", output) == ["5"]


def test_sums_up_repeats():
    assert re.findall("verbena: ibv_post_send failed with ENOMEM(.*)", run("never_signals")) == [
        "", "", "", " (10 like this so far)", " (25 like this in all)"]


def test_a_librarys_probes_are_only_logged(tmp_path):
    assert run("library_probes") == ""
    log = tmp_path / "log.jsonl"
    run("library_probes", {"VERBENA_LOG": str(log)})
    assert [json.loads(line)["kind"] for line in log.read_text().splitlines()] == ["probe"] * 3


def test_quiet_silences_all_but_findings():
    assert run("rkey_in_sge", {"VERBENA_QUIET": "1"}) == ""
    assert "finding:" in run("changes_send_buffer", {"VERBENA_QUIET": "1", **CHECK}, FINDINGS)


def test_a_log_takes_the_place_of_stderr_and_is_appended_to(tmp_path):
    log = tmp_path / "log"
    assert [run("rkey_in_sge", {"VERBENA_LOG": str(log)}) for _ in range(2)] == ["", ""]
    assert re.fullmatch(r"(verbena\[\d+\]: RDMA WRITE .*\n  lkey .*\n){2}", log.read_text())


def test_a_json_log_has_an_object_for_each_report(tmp_path):
    log = tmp_path / "log.json"
    assert run("changes_send_buffer", {"VERBENA_LOG": str(log), **CHECK}, FINDINGS) == ""
    finding = json.loads(log.read_text())
    assert list(finding) == ["time_us", "pid", "kind", "name", "what", "why", "stack"]
    assert finding["kind"] == "finding" and finding["stack"][-1].startswith("main at ")


def test_a_log_that_cannot_be_opened_loses_nothing(tmp_path):
    output = run("rkey_in_sge", {"VERBENA_LOG": str(tmp_path / "missing" / "log")})
    assert "VERBENA_LOG" in output and "is an rkey" in output


def test_a_seed_that_is_no_number_is_refused():
    assert "VERBENA_CHECK is 'yes', but must be a number" in run("leaks", {"VERBENA_CHECK": "yes"}, 1)


def names_in(output):
    return set(re.findall(r"(?m)^verbena: .* \[(.*)\]$", output))


@pytest.mark.parametrize("muted, left", [
    ("", {"request-failed:REM_ACCESS_ERR", "flushed"}),
    ("flushed", {"request-failed:REM_ACCESS_ERR"}),
    ("request-failed", {"flushed"}),
    ("request-failed:LOC_PROT_ERR", {"request-failed:REM_ACCESS_ERR", "flushed"}),
    ("[request-failed:REM_ACCESS_ERR], flushed", set())])
def test_a_message_is_muted_by_the_name_that_it_shows(muted, left):
    assert names_in(run_with_names("write_past_the_end", {"VERBENA_MUTE": muted})) - {"request-refused"} == left


def test_a_refusal_is_muted_by_its_call():
    assert names_in(run_with_names("never_signals")) == {"ibv_post_send:ENOMEM"}
    assert run("never_signals", {"VERBENA_MUTE": "ibv_post_send"}) == ""


def test_a_muted_rule_finds_nothing_and_the_others_go_on():
    assert "send-buffer-changed" in names_in(run_with_names("changes_send_buffer", CHECK, FINDINGS))
    assert run("changes_send_buffer", {**CHECK, "VERBENA_MUTE": "send-buffer-changed"}) == ""
    assert "finding:" in run("changes_send_buffer", {**CHECK, "VERBENA_MUTE": "stale-key"}, FINDINGS)


def test_a_mistyped_name_is_refused():
    done = subprocess.run(["verbena", "run", "--mute", "flushd", "true"], text=True, capture_output=True)
    assert done.returncode == 125 and "flushed" in done.stderr


def test_the_manual_lists_every_name():
    source = Path(os.environ["TEST_SOURCE_DIR"])
    names = re.findall(r'\{"([a-z-]+)", Topic::', (source / "src/report/message_name.hpp").read_text())
    page = (source / "docs/debugging.md").read_text()
    assert len(names) > 30 and [name for name in names if not re.search(f"`{name}[`:]", page)] == []
