"""The port's counters in sysfs, and `verbena sysfs`, which copies the device's files into a real folder."""
import os
import re

import pytest
from harness import read_or_empty, wait_until

PORT = "class/infiniband/verbena0/ports/1"
COUNT, SIZE = 50, 4096


def counters(host, options=(), port=PORT):
    listing = host.run("grep", "-r", "", f"/sys/{port}/counters", f"/sys/{port}/hw_counters", options=options)
    return {name: int(value) for name, value in re.findall(r"(\w+):(\d+)", listing)}


def keep_fabric(host, options=()):
    host.start("stdbuf", "-oL", "ibv_asyncwatch", options=options).wait_for_output("async event FD")


def ping_pong(host):
    port = host.free_port()
    command = ["ibv_rc_pingpong", "-g", 0, "-p", port, "-n", COUNT, "-s", SIZE, "-m", 1024]
    host.run_pair(command, [*command, "127.0.0.1"], tcp_port=port)


def test_all_are_zero_while_no_program_runs(host):
    found = counters(host)
    assert {"port_xmit_data", "link_downed", "out_of_buffer"} < found.keys() and set(found.values()) == {0}


def test_what_programs_sent_stays_counted_after_they_end(host):
    keep_fabric(host)
    for runs in 1, 2:
        ping_pong(host)
        found = counters(host)
        assert found["port_xmit_packets"] == found["port_rcv_packets"] == runs * 2 * COUNT
        assert found["port_xmit_data"] == found["port_rcv_data"] == runs * 2 * COUNT * SIZE // 4


def test_a_running_program_is_counted(host):
    port = host.free_port()
    command = ["ibv_rc_pingpong", "-g", 0, "-p", port, "-n", 10**9, "-e"]
    host.start(*command).wait_for_tcp_port(port)
    host.start(*command, "127.0.0.1")
    first = wait_until(lambda: counters(host)["port_xmit_data"], lambda: "traffic")
    wait_until(lambda: counters(host)["port_xmit_data"] > first, lambda: "more traffic")


def test_a_networked_fabric_counts_packets_and_their_loss(host):
    options = ["--transport", "roce", "--fault", "loss=5%"]
    keep_fabric(host, options)
    port = host.free_port()
    command = ["ib_write_bw", "-F", "-p", port, "-n", 10 * COUNT, "-s", SIZE, "-m", 1024]
    host.run_pair(command, [*command, "127.0.0.1"], tcp_port=port, options=options)
    found = counters(host, options)
    assert found["port_xmit_packets"] >= found["port_rcv_packets"] >= 10 * COUNT * SIZE // 1024
    assert found["port_rcv_data"] > 10 * COUNT * SIZE // 4
    assert found["out_of_sequence"] > 0 and found["packet_seq_err"] > 0


def test_each_device_counts_its_own_outages(host):
    options = ["--devices", 2]
    keep_fabric(host, options)
    for fault in "port-down", "port-down", "port-up", "port-down":
        host.start_plain("verbena", "fault", fault, "--device", "verbena1").finish()
    assert counters(host, options)["link_downed"] == 0
    assert counters(host, options, PORT.replace("verbena0", "verbena1"))["link_downed"] == 2


def test_the_real_folder_has_the_same_files(host, tmp_path):
    (tmp_path / "sys").mkdir()
    (tmp_path / "sys" / "notes").write_text("mine\n")
    host.start_plain("verbena", "sysfs", "--devices", 3, tmp_path / "sys").finish()
    host.start_plain("verbena", "sysfs", tmp_path / "sys").finish()
    script = 'cd "$0" && grep -Rs "" class/infiniband class/infiniband_verbs devices/verbena | sort'
    assert host.start_plain("sh", "-c", script, tmp_path / "sys").finish() == host.run("sh", "-c", script, "/sys")
    assert sorted(os.listdir(tmp_path / "sys")) == ["class", "devices", "notes"]
    assert (tmp_path / "sys" / PORT / "state").read_text() == "4: ACTIVE\n"


def test_the_watched_folder_follows_the_fabric(host, tmp_path):
    host.start_plain("verbena", "sysfs", "--watch", tmp_path / "a folder")
    keep_fabric(host)
    ping_pong(host)
    packets = tmp_path / "a folder" / PORT / "counters" / "port_xmit_packets"
    wait_until(lambda: read_or_empty(packets) == f"{2 * COUNT}\n", lambda: "the count")


@pytest.mark.parametrize("folder, cause", [("/etc/passwd", "Not a directory"), ("/usr", "Permission denied"),
                                           ("", "empty")])
def test_a_folder_that_cannot_be_written_is_named(host, folder, cause):
    assert re.search(f"verbena: .*{folder}.*{cause}", host.start_plain("verbena", "sysfs", folder).finish(1))
