"""Runs a command, and writes the IP packets of the loopback interface to a pcap file: capture.py FILE COMMAND...

It must be the administrator of a new network namespace.
"""
import select
import socket
import struct
import subprocess
import sys

ETH_P_IP, ETH_P_IPV6, LINKTYPE_RAW = 0x0800, 0x86DD, 101
SOL_PACKET, PACKET_STATISTICS = 263, 6


def main(path, *command):
    # With room for one segment only, the kernel splits a segmented send before the capture sees it.
    subprocess.run("PATH=$PATH:/usr/sbin:/sbin ip link set lo gso_max_segs 1 up", shell=True, check=True)
    taps = [socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(kind)) for kind in (ETH_P_IP, ETH_P_IPV6)]
    for tap in taps:
        tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    with open(path, "wb") as file, subprocess.Popen(command) as process:
        file.write(struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 16, LINKTYPE_RAW))
        while True:
            has_ended = process.poll() is not None
            ready = select.select(taps, [], [], 0.05)[0]
            if has_ended and not ready:
                break
            for tap in ready:
                packet = tap.recv(1 << 16)
                file.write(struct.pack("=IIII", 0, 0, len(packet), len(packet)) + packet)
    missed = sum(struct.unpack("II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1] for tap in taps)
    return f"the capture missed {missed} packets" if missed else process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
