"""What VERBENA_CHECK finds, and what it leaves alone."""
import re
import subprocess
from pathlib import Path

import pytest
from harness import is_on_wire
from running import CHECK, FINDINGS, MISTAKES, run

SEND, RECEIVE = r"SEND \(wr_id 7, QP 0x\w+\)", r"receive \(wr_id 8, QP 0x\w+\)"
BUGS = {
    "changes_send_buffer": f"{SEND} had its buffer changed before its completion",
    "changes_send_buffer_after_the_transfer": f"{SEND} had its buffer changed",
    "changes_unsignalled_send_buffer": f"{SEND} had its buffer changed",
    "writes_into_receive": f"{RECEIVE} had its buffer written to.*\n  the memory at 0x\\w+002 ",
    "writes_into_shared_receive": r"receive \(wr_id 8, SRQ 0x\w+\) had its buffer written to",
    "writes_into_read": r"RDMA READ .* had its buffer written to.*\n  the memory at 0x\w+009 ",
    "deregisters_under_receive": f"{RECEIVE} had its memory deregistered",
    "deregisters_under_send": f"{SEND} had its memory deregistered",
    "unmaps_under_receive": f"{RECEIVE} had its memory unmapped",
    "unmaps_under_send": f"{SEND} had its memory unmapped",
    "destroys_address_under_send": f"{SEND} had its address handle destroyed",
    "uses_lkey_of_unmapped_memory": "RDMA WRITE .* uses a key after its memory was unmapped",
}


@pytest.mark.parametrize("program", BUGS)
def test_finds_it_once_and_shows_the_post(program):
    output = run(program, CHECK, FINDINGS)
    assert re.search(f"verbena: finding: {BUGS[program]}", output)
    assert output.count("finding:") == 1
    post = r"\n  \S.*\n    .*Endpoint::post.* at /.*/endpoint.cpp:\d+\n"
    assert re.search(rf"{post}(    .*\n)*    .*::{program}\(\) at /", output)


def test_a_stack_names_the_lines_of_the_program_and_no_others():
    stack = re.findall(r"(?m)^    (.*) at (.*):(\d+)$", run("changes_send_buffer", CHECK, FINDINGS))
    calls = ["ibv_post_send(", "pair.a.post(", "program->body()"]
    assert len(stack) == len(calls) and stack[-1][0] == "main"
    for call, (_, file, line) in zip(calls, stack):
        assert call in Path(file).read_text().splitlines()[int(line) - 1]


@pytest.mark.parametrize("stripping, main", [("--strip-debug", "main at "), ("--strip-all", "")])
def test_a_stack_without_debug_information_has_offsets_for_addr2line(tmp_path, stripping, main):
    stripped = tmp_path / "stripped"
    subprocess.run(["strip", stripping, "-o", stripped, MISTAKES], check=True)
    output = run("changes_send_buffer", CHECK, FINDINGS, executable=stripped)
    offsets = re.findall(rf"(?m)^    {main}{stripped}\+(0x\w+)$", output)
    assert "main" in subprocess.check_output(["addr2line", "-fe", MISTAKES, *offsets], text=True).splitlines()


def test_a_stack_names_a_library_that_was_loaded_after_an_earlier_report():
    _, _, second = run("warns_before_and_after_dlopen", CHECK).split("warning:")
    assert re.search(r"leaked at ibv_close_device\n.*\n    leak_pd at /.*/plugin.cpp:\d+\n", second)


def test_a_stack_leaves_out_the_rdma_cm():
    output = run("leaks_qp_of_rdma_cm", CHECK)
    for kind in ["QP", "CQ"]:
        assert re.search(rf"{kind}\(s\) leaked at exit\n.*\n    .*create_qp.* at /.*/connection_mistakes.cpp:", output)


def test_a_stale_rkey_is_found_at_the_target_and_through_memory_at_the_post_too():
    output = run("peer_uses_rkey_of_unmapped_memory", CHECK, FINDINGS)
    assert re.search(r"a peer used rkey 0x\w+ after its memory was unmapped\n.*\n(    .*\n)*    .*::Endpoint\(", output)
    assert is_on_wire() or re.search(r"RDMA WRITE .* uses a key after .*\n.*\n    .*Endpoint::post", output)


@pytest.mark.parametrize("program, warning", [
    ("has_small_cq", r"CQ \d+ is too small for its queues\n  its queues hold 256 requests, but its cqe is 255"),
    ("cq_overruns", r"too small for its queues\n  33 requests .* but its cqe is 32"),
    ("leaks", r"2 CQ\(s\) leaked at exit\n.*\n    .*::leaks\(\)")])
def test_warns_without_changing_the_status(program, warning):
    output = run(program, CHECK)
    assert re.search(f"verbena: warning: .*{warning}", output)
    assert output.count("warning:") == 1


@pytest.mark.parametrize("program, use", [
    ("loads_alternate_path", "loading an alternate path"), ("sets_controlled_qkey", "setting a controlled Q_Key"),
    ("drains_send_queue", "moving a QP to SQD"), ("resizes_srq", "resizing an SRQ"),
    ("registers_zero_based", "using a zero-based region"), ("asks_for_atomic_write", "asking for atomic writes"),
    ("binds_long_window", r"binding a window to \d+ bytes")])
def test_warns_of_what_works_only_here(program, use):
    assert run(program) == ""
    output = run(program, CHECK)
    assert re.search(rf"verbena: warning: {use} will fail with an adapter\n.*\n(    .*\n)*    .*::{program}\(", output)
    assert output.count("warning:") == 1


def test_warns_of_a_shared_file_only_if_it_is_on_disk():
    assert run("registers_shared_file", {**CHECK, "TEST_FOLDER": "/dev/shm"}) == ""
    if subprocess.check_output(["stat", "-f", "-c", "%T", "/var/tmp"], text=True).strip() in ["tmpfs", "ramfs"]:
        pytest.skip("/var/tmp is in memory")
    output = run("registers_shared_file", {**CHECK, "TEST_FOLDER": "/var/tmp"})
    assert re.search(r"file on disk will fail with an adapter\n  Linux gives EFAULT .* /var/tmp/", output)
    assert output.count("warning:") == 1


def test_takes_away_what_only_some_adapters_give():
    assert run("counts_on_extras") == "new rkey: 1, length sent: 1\n"
    assert run("counts_on_extras", CHECK) == "new rkey: 0, length sent: 0\n"


def test_keeps_a_status_that_is_not_zero():
    assert "finding:" in run("has_finding_and_fails", CHECK, 3)


def test_a_receive_keeps_its_old_bytes_until_it_is_polled():
    assert run("reads_before_completion", CHECK) == ""


@pytest.mark.parametrize("seed", ["1", "2", "3"])
@pytest.mark.parametrize("program", [
    "shares_one_buffer", "peer_uses_receive_buffer", "reuses_buffer_after_reply", "frees_after_moving_to_error",
    "destroys_address_after_completion", "registers_anew_after_unmapping",
    "reads_message_after_posting_again"])
def test_is_silent_on(program, seed):
    assert run(program, {"VERBENA_CHECK": seed}) == ""
