"""Tries each part of Verbena that depends on the C library, and prints the library's version if all is well.

    try_system.py VERBENA
"""
import json
import os
import subprocess
import sys
import time
from pathlib import Path

VERBENA = sys.argv[1]

ECHO = """
import os, pathlib, socket
listener = socket.create_server(("127.0.0.1", 0))
if os.fork() == 0:
    peer, _ = listener.accept()
    while data := peer.recv(65536):
        peer.sendall(data)
    os._exit(0)
own = socket.create_connection(listener.getsockname())
words = pathlib.Path("/sys/class/infiniband/verbena0/ports/1/counters/port_xmit_data")
before = int(words.read_text())
while int(words.read_text()) < before + 100_000:
    for number in range(1000):
        own.sendall(message := str(number).encode() * 50)
        assert own.recv(len(message), socket.MSG_WAITALL) == message
print("moved")
"""
LAST_THREAD_ENDS = """
import ctypes
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
assert verbs.ibv_open_device(ctypes.c_void_p(verbs.ibv_get_device_list(None)[0]))
ctypes.CDLL(None).pthread_exit(None)
"""
# The oldest posix_spawn would give a file with no #! line to the shell.
SPAWN = """
import errno, os
os.close(os.open("empty", os.O_CREAT, 0o700))
try:
    os.posix_spawn("./empty", ["empty"], {})
except OSError as error:
    print(errno.errorcode[error.errno])
"""


def run(*arguments):
    return subprocess.check_output([VERBENA, *arguments], text=True, stderr=subprocess.STDOUT, timeout=30)


def check_rping(*options, where=()):
    command = ["run", *options, *where, "--", "rping", "-a", "127.0.0.1", "-C", "5", "-S", "20000", "-V", "-v"]
    with open("server.log", "w") as log:
        server = subprocess.Popen([VERBENA, *command, "-s"], stdout=log, stderr=log)
    while not any(fabric["listeners"] for fabric in json.loads(run("stat", "--json", *where))["fabrics"]):
        assert server.poll() is None
        time.sleep(0.01)
    client_output = run(*command, "-c")
    assert server.wait(30) == 0
    for output in client_output, Path("server.log").read_text():
        assert output.count("ping data") == 5 and "verbena:" not in output, output


check_rping()
check_rping("--map", "always")
check_rping("--transport", "roce")
check_rping(where=["--share", "shared"])

listing = run("run", "--", "bash", "-ec", "cd /sys/class/infiniband/verbena0; cat board_id; ls -l; rdma link")
assert listing.startswith("verbena\n") and "-r--r--r-- 1" in listing and "state ACTIVE" in listing, listing
assert "verbena0" in run("run", "--check", "--", "ibv_devinfo")
assert run("run", "--", sys.executable, "-c", LAST_THREAD_ENDS) == ""
assert run("run", "--sockets", "--", sys.executable, "-c", SPAWN) == "ENOEXEC\n"
assert run("run", "--sockets", "--", sys.executable, "-c", ECHO) == "moved\n"
print(os.confstr("CS_GNU_LIBC_VERSION"))
