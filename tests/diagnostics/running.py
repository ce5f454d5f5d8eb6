"""Runs the programs of `mistakes`, which check for themselves that they get an adapter's answers."""
import os
import re
import subprocess
import tempfile
from pathlib import Path

from harness import TIMEOUT, read_or_empty, wait_until

MISTAKES = Path(os.environ["TEST_BUILD_DIR"]) / "tests" / "diagnostics" / "mistakes"
# In a copy of the build tree, the path that the program has for its library may be out of reach.
LIBRARIES = {"LD_LIBRARY_PATH": f"{os.environ['LD_LIBRARY_PATH']}:{MISTAKES.parent}"}
CHECK = {"VERBENA_CHECK": "1"}
FINDINGS = 66
NAME = r"(?m) \[[\w:-]+\]$"


def without_names(output):
    return re.sub(NAME, "", output)


def run(program, env=None, status=0, until="", executable=MISTAKES):
    """Like run_with_names, but checks that each message has a name, and leaves those out."""
    output = run_with_names(program, env, status, until, executable)
    assert all(re.search(NAME, line) for line in re.findall("(?m)^verbena: .*", output))
    return without_names(output)


def run_with_names(program, env=None, status=0, until="", executable=MISTAKES):
    """Returns the output. A program that waits is released once its output matches `until`."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([executable, program], env={**os.environ, **LIBRARIES, **(env or {})},
                                   stdin=subprocess.PIPE, stdout=log, stderr=log)
        try:
            wait_until(lambda: process.poll() is not None or re.search(until, without_names(read_or_empty(log.name))),
                       lambda: until)
            process.stdin.close()
            assert process.wait(TIMEOUT) == status
            return read_or_empty(log.name)
        finally:
            process.kill()
            print(read_or_empty(log.name))
