"""The stand-in for iproute2's `rdma`."""
import json
import os
import re

import pytest


def test_link(host):
    assert host.run("rdma", "link") == "link verbena0/1 state ACTIVE physical_state LINK_UP netdev lo \n"


@pytest.mark.parametrize("words", ["-j link", "link show -j", "-jp l s verbena0/1", "--json -d link list verbena0"])
def test_link_as_json(host, words):
    assert json.loads(host.run("rdma", *words.split())) == [
        {"ifindex": 0, "ifname": "verbena0", "port": 1, "state": "ACTIVE", "physical_state": "LINK_UP", "netdev": "lo",
         "netdev_index": 1}]


def test_an_infiniband_link_has_a_lid_and_no_interface(host):
    assert host.run("rdma", "link", options=["--link-layer", "infiniband"]) == (
        "link verbena0/1 subnet_prefix 0000:0000:0000:0000 lid 1 sm_lid 1 lmc 0 state ACTIVE physical_state LINK_UP \n")


def test_a_port_that_is_down(host):
    host.start("stdbuf", "-oL", "ibv_asyncwatch").wait_for_output("async event FD")
    host.start_plain("verbena", "fault", "port-down").finish()
    assert "state DOWN physical_state POLLING" in host.run("rdma", "link")


def test_dev_agrees_with_the_verbs(host):
    options = ["--devices", 2]
    guids = re.findall(r"node_guid:\s+(\S+)", host.run("ibv_devinfo", options=options))
    assert host.run("sh", "-c", "rdma dev", options=options).splitlines() == [
        f"{index}: verbena{index}: node_type ca fw 1.0.0 node_guid {guids[index]} sys_image_guid {guids[index]} "
        for index in (0, 1)]
    [device] = json.loads(host.run("rdma", "-j", "dev", "show", "verbena1", options=options))
    assert (device["ifname"], device["node_guid"]) == ("verbena1", guids[1])


def test_an_unknown_device_is_named(host):
    assert "no device or port mlx5_0" in host.run("rdma", "dev", "show", "mlx5_0", status=1)


def test_other_commands_go_to_the_systems_tool(host, tmp_path):
    (tmp_path / "rdma").write_text('#!/bin/sh\necho "the real one: $*"\n')
    (tmp_path / "rdma").chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert host.run("rdma", "link", "add", "a b", env=path) == "the real one: link add a b\n"
    assert host.run("rdma", "link", options=["--no-device", "--sockets"], env=path) == "the real one: link\n"
    alone = host.run("sh", "-c", 'PATH=${PATH%%:*} rdma resource', status=1)
    assert "knows only `rdma dev` and `rdma link`" in alone


def test_programs_are_found_without_a_path(host):
    command = ["sh", "-c", 'exec env -u PATH "$(command -v verbena)" run -- env rdma link']
    assert host.start_plain(*command).finish().startswith("link verbena0/1")
