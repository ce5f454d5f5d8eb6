"""Another user can reach neither a fabric's agent nor its memory. It takes root to be two users."""
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

OWNER, STRANGER = 61001, 61002
SKIPPED = 77


def as_user(uid, work):
    """Runs work() in a child that is that user, and returns whether it says yes."""
    child = os.fork()
    if child == 0:
        try:
            os.setgroups([])
            os.setresgid(uid, uid, uid)
            os.setresuid(uid, uid, uid)
            os._exit(0 if work() else 1)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1), "the attempt itself went wrong"
    return status == 0


def agent_answers(name):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(60)
        connection.connect("\0" + name)
        try:
            connection.send(struct.pack("II", 0, 0))  # Hello, which gets an answer whatever its version.
            return connection.recv(100) != b""
        except ConnectionError:
            return False


def can_open(path):
    try:
        os.close(os.open(path, os.O_RDONLY))
        return True
    except PermissionError:
        return False


def main(build):
    if os.geteuid() != 0 or int(Path("/proc/self/uid_map").read_text().split()[2]) <= STRANGER:
        print("skipped: it takes root to be two users")
        return SKIPPED
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for part in "bin", "lib":
            shutil.copytree(build / part, Path(folder, part), symlinks=True)
        fabric = f"two-users-{os.getpid()}"
        verbena = f"{folder}/bin/verbena"
        watch = [verbena, "run", "--fabric", fabric, "--", "stdbuf", "-oL", "ibv_asyncwatch"]
        how = {"extra_groups": [], "cwd": "/", "env": {"PATH": os.environ["PATH"]}, "text": True,
               "stdout": subprocess.PIPE}
        with subprocess.Popen(watch, user=OWNER, group=OWNER, **how) as program:
            try:
                assert "async event FD" in program.stdout.readline()
                sockets = Path("/proc/net/unix").read_text()
                (name,) = set(re.findall(rf"@(verbena/{OWNER}/agent\d+/{fabric})\n", sockets))
                assert as_user(OWNER, lambda: agent_answers(name))
                assert not as_user(STRANGER, lambda: agent_answers(name))

                for uid, sees in (OWNER, True), (STRANGER, False):
                    assert as_user(uid, lambda: can_open(f"/proc/{program.pid}/fd")) == sees
                    shown = subprocess.run([verbena, "stat"], user=uid, group=uid, check=True, **how).stdout
                    assert (f"pid {program.pid} " in shown) == sees
            finally:
                program.kill()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
