"""A Ceph cluster with all its messengers on RDMA. The daemons drop to their own account, and the client is root."""
import random
import shutil
import uuid
from pathlib import Path

import pytest
from harness import wait_until
from sides import SERVER_ADDRESS, Side, need

OSDS = 2
CONFIGURATION = """[global]
fsid = {fsid}
mon_host = v2:{address}:3300
public_network = 10.77.0.0/24
ms_type = async+rdma
ms_async_rdma_device_name = verbena0
# Few buffers and threads, for a small machine.
ms_async_rdma_receive_buffers = 1024
ms_async_rdma_receive_queue_len = 256
ms_async_rdma_send_buffers = 128
ms_async_rdma_buffer_size = 32768
ms_async_op_threads = 1
osd_op_num_shards = 1
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
osd_objectstore = memstore
osd_pool_default_size = {osds}
osd_crush_chooseleaf_type = 0
osd_pool_default_pg_autoscale_mode = off
mon_data_avail_crit = 0
mon_data = {folder}/mon
osd_data = {folder}/osd$id
run_dir = {folder}
crash_dir = {folder}
admin_socket =
log_file = /dev/null
mon_cluster_log_file = /dev/null
"""


def owned_by_ceph(folder):
    folder.mkdir()
    shutil.chown(folder, "ceph", "ceph")
    return folder


def start_cluster(side, folder, fsid):
    as_ceph = ["--setuser", "ceph", "--setgroup", "ceph"]
    side.run("monmaptool", "--create", "--fsid", fsid, "--addv", "a", f"[v2:{SERVER_ADDRESS}:3300]", folder / "map")
    side.run("ceph-mon", "-i", "a", "--mkfs", "--monmap", folder / "map", *as_ceph)
    daemons = [side.start("ceph-mon", "-i", "a", "-f", *as_ceph)]
    daemons[0].wait_for_tcp_port(3300)
    for number in range(OSDS):
        identity = uuid.uuid4()
        owned_by_ceph(folder / f"osd{number}")
        side.run("ceph", "osd", "new", identity)
        side.run("ceph-osd", "-i", number, "--mkfs", "--osd-uuid", identity, "--no-mon-config", *as_ceph)
        daemons.append(side.start("ceph-osd", "-i", number, "-f", *as_ceph))
    wait_until(lambda: f"{OSDS} up" in side.run("ceph", "osd", "stat"), lambda: "the OSDs")
    return daemons


@pytest.mark.parametrize("client_has_own_container", [False, True])
def test_an_object_comes_back_as_it_was_stored(host, open_folder, monkeypatch, client_has_own_container):
    need("ceph", "ceph-mon", "ceph-osd", "rados")
    folder, fsid = owned_by_ceph(open_folder / "ceph"), uuid.uuid4()
    (folder / "ceph.conf").write_text(CONFIGURATION.format(fsid=fsid, address=SERVER_ADDRESS, folder=folder, osds=OSDS))
    monkeypatch.setenv("CEPH_CONF", str(folder / "ceph.conf"))
    share = ["--share", owned_by_ceph(folder / "fabric")]
    server, other = (Side(each, share) for each in host.two_containers())
    client = other if client_has_own_container else server
    daemons = start_cluster(server, folder, fsid)
    assert not any("Uid:\t0" in Path(f"/proc/{daemon.pid}/status").read_text() for daemon in daemons)

    stored = random.Random(1).randbytes(20 << 20)
    (host.folder / "stored").write_bytes(stored)
    client.run("ceph", "osd", "pool", "create", "pool", 4, 4)
    client.run("rados", "-p", "pool", "put", "object", "stored")
    client.run("rados", "-p", "pool", "get", "object", "fetched")
    assert (host.folder / "fetched").read_bytes() == stored
    assert f"{OSDS} up" in client.run("ceph", "-s")
    assert server.bytes_carried() > (OSDS + 1) * len(stored)
