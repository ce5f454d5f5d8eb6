"""Mistakes from public bug reports. Each gets an adapter's answer, and a message that names its cause."""
import re

import pytest
from running import CHECK, FINDINGS, run

# Patterns that the output must match, the last of them last. Through memory the requester knows the target's reason,
# and on the wire the target prints it, so they do not say where a reason appears.
EXPLAINED = {
    "lid_without_grh": [r"ibv_modify_qp failed with EINVAL\n  .*Ethernet port needs is_global and a GID"],
    "wrong_source_gid": [r"sgid_index \d+ is not a GID of the port", "cannot reach ::1, which is of the other IP"],
    "nobody_answers": [r"IBV_WC_RETRY_EXC_ERR\n  .*(has no QP 0x\w+|QP 0x\w+ has not answered)"],
    "wrong_attribute_mask": ["needs IBV_QP_MIN_RNR_TIMER to go from INIT to RTR", "does not take IBV_QP_QKEY"],
    "garbage_in_address": [r"ibv_create_ah failed with EINVAL\n  static_rate 204 "],
    "different_mtus": ["IBV_WC_REM_INV_REQ_ERR", "4096.* path MTU is 1024|path MTU is 4096 .* is 1024"],
    "too_much_inline_asked": [r"ibv_create_qp failed with EINVAL\n  max_inline_data 4096 exceeds .* 1024"],
    "too_much_inline_posted": ["has 65 bytes inline, but the QP was granted 64"],
    "never_signals": [r"ibv_post_send failed with ENOMEM\n  the send queue is full: it holds 128 .*signal"],
    "rkey_in_sge": [r"IBV_WC_LOC_PROT_ERR\n  lkey 0x\w+ is an rkey"],
    "swapped_rkey": ["IBV_WC_REM_ACCESS_ERR", r"rkey 0x\w+, byte-swapped"],
    "address_cut_to_32_bits": ["IBV_WC_REM_ACCESS_ERR", "has been cut to 32 bits"],
    "no_receive_and_no_retry": [r"IBV_WC_RNR_RETRY_EXC_ERR\n  .*no receive posted, and rnr_retry is 0"],
    "acceptor_allows_no_retry": ["rnr_retry is 0; .*the peer's rnr_retry_count"],
    "no_room_for_grh": [r"IBV_WC_LOC_LEN_ERR\n  it has room for 100 bytes, but the datagram needs 100 \+ 40"],
    "cq_overruns": [r"IBV_EVENT_CQ_ERR\n  .*cqe of 32"],
    "arms_without_polling_again": [r"waits for an event .*\n  .*poll once more after arming"],
    "receive_without_local_write": ["IBV_WC_REM_OP_ERR", "IBV_WC_LOC_PROT_ERR", "without IBV_ACCESS_LOCAL_WRITE"],
    "write_without_remote_write": ["IBV_WC_REM_ACCESS_ERR", "does not grant IBV_ACCESS_REMOTE_WRITE"],
    "destroys_cq_with_event": [r"destroying the CQ is waiting\n  1 of its events .*ibv_ack_cq_events"],
    "destroys_id_with_event": [r"CM id is waiting\n  1 of its events .*rdma_ack_cm_event"],
    "disconnects_on_one_side": [r"disconnection from 127.0.0.1 is waiting\n  .*rdma_disconnect"],
    "too_much_private_data": [r"rdma_connect failed with EINVAL\n  57 bytes of private data exceed the 56"],
    "nobody_listens": [r"REJECTED with status 8\n  nobody listens on port \d+ of 127.0.0.1"],
    "server_rejects": [r"REJECTED with status 28\n  .*rdma_reject"],
    "uses_context_of_wildcard": [r"ibv_alloc_pd failed with EINVAL\n  the context is null; .*wildcard"],
    "pd_of_another_context": [r"rdma_create_qp failed with EINVAL\n  the PD belongs to another context"],
    "too_many_reads": ["IBV_WC_REM_INV_REQ_ERR", "in flight, but the target's.* max_dest_rd_atomic is 0"],
    "no_receive_for_ever": [r"SEND \(wr_id 7, .* waiting for 2 s\n  .*no receive posted, and rnr_retry is 7"],
    "no_answer_for_ever": [r"SEND \(wr_id 7, .* waiting for 2 s\n  .*(has no QP|does not answer)"],
    "wrong_qkey": [r"was dropped\n  its Q_Key is 0x2222, but the receiver's.* is 0x1111"],
    "datagram_without_receive": [r"was dropped\n  QP 0x\w+.* has no receive posted"],
    "unreliable_send_without_receive": [r"was dropped\n  QP 0x\w+.* has no receive posted"],
    "unreliable_write_with_wrong_key": [r"was dropped\n  rkey 0x\w+ is an lkey"],
    "uses_lkey_of_unmapped_memory": [r"IBV_WC_LOC_PROT_ERR\n  .*replaced by a mapping .* while it was registered"],
    "peer_uses_rkey_of_unmapped_memory": ["IBV_WC_REM_ACCESS_ERR", "replaced by a mapping .* while it was registered"],
    "destroys_twice": [r"ibv_dereg_mr failed with EINVAL\n  the object has already been destroyed",
                       r"ibv_create_qp failed with EINVAL\n  send_cq has already been destroyed"],
    "uses_closed_context": [r"ibv_dealloc_pd failed with EINVAL\n  .*or its context closed",
                            r"ibv_close_device failed with EINVAL\n  the context has already"],
    "passes_nulls": [rf"{call} would crash or corrupt memory with an adapter\n  .*null" for call in
                     ["ibv_free_device_list", "ibv_get_device_name", "ibv_post_send", "ibv_init_ah_from_wc",
                      "ibv_ack_cq_events"]],
    "acknowledges_too_much": [r"destroying the CQ would never return .*\n  ibv_ack_cq_events was given 2 event"],
    "polls_out_of_turn": [r"ibv_end_poll would crash .*\n  it must follow an ibv_start_poll",
                          "wc_flags lack IBV_WC_EX_WITH_BYTE_LEN"],
    "builds_out_of_turn": [r"ibv_wr_complete would crash .*\n  it must follow ibv_wr_start",
                           "the last batch was neither completed nor aborted", "an operation has no data"],
    "asks_for_device_memory": [r"ibv_alloc_dm failed with EOPNOTSUPP\n  the device has no memory of its own"],
}


@pytest.mark.parametrize("program", EXPLAINED)
def test_is_explained(program):
    output = run(program, until=EXPLAINED[program][-1])
    for pattern in EXPLAINED[program]:
        assert re.search(pattern, output), pattern


def test_locked_memory_runs_out_under_limits():
    output = run("beyond_locked_memory", {"VERBENA_LIMITS": "locked=64K"})
    assert re.search(r"ibv_reg_mr failed with ENOMEM\n  .*131072 bytes.* 65536", output)


def test_a_late_receive_costs_the_rnr_timer_under_check():
    warning = r"warning: SEND .* is put off for 655 ms\n  the peer had no receive posted"
    assert re.search(warning, run("posts_receive_late", CHECK, until=warning))


def test_an_event_loop_gets_no_event_for_what_came_before_arming_under_check():
    advice = "poll once more after arming"
    assert advice in run("event_loop_arms_without_polling_again", CHECK, until=advice)


def test_a_failed_completion_holds_the_seeds_garbage_under_check():
    def garbage(seed):
        return re.search("opcode .*", run("opcode_of_failed_completion", {"VERBENA_CHECK": seed}))[0]
    assert garbage("5") == garbage("5") != garbage("6")


@pytest.mark.parametrize("program, finding", [
    ("changes_send_buffer", "changed before its completion"),
    ("frees_state_on_disconnected", "unmapped while it was outstanding")])
def test_passes_unnoticed_except_under_check(program, finding):
    assert "verbena:" not in run(program)
    assert finding in run(program, CHECK, FINDINGS)


def test_private_data_arrives_padded_which_no_library_can_see_misread():
    assert run("compares_private_data_length") == ""
