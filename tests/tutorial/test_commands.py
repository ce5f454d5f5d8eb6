"""The README and the tutorial are followed as a reader would follow them, and give the output that they show.

A page becomes one shell script, by the language of each fenced block:

    sh       commands that must succeed
    console  commands after "$ ", each with its exact output
    diff     an edit of the file that its first line names
    cpp      no command, but an excerpt of the example
"""
import os
import re
import shlex
from pathlib import Path

import pytest

SOURCE = Path(os.environ["TEST_SOURCE_DIR"])
BUILD = Path(os.environ["TEST_BUILD_DIR"])
EXAMPLE = SOURCE / "examples" / "two_bugs.cpp"

# What differs from run to run, and what is compared in its place.
VARYING = [
    (r"0x[0-9a-f]+", "0x"),
    (r"pid \d+", "pid"),
    (r"/\S*/verbena/", ""),
    # The server's process prints this at its own pace, unless it has ended first.
    (r"verbena: QP 0x failed with IBV_EVENT_QP_ACCESS_ERR .*\n.*\n", ""),
    # If the client is descheduled just after its post, the WRITE leaves before the buffer is cleared.
    (r"(verbena: finding:.*\n(?: .*\n)*server: got) 2 3 5 7", r"\1 0 0 0 0")]


def steady(output):
    for pattern, replacement in VARYING:
        output = re.sub(pattern, replacement, output)
    return output


def editing(diff):
    """A command that makes the edit, and fails unless the old lines occur exactly once."""
    header, *lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] in marks) for marks in (" -", " +"))
    program = ("import pathlib, sys; _, name, old, new = sys.argv; file = pathlib.Path(name); text = file.read_text(); "
               "assert text.count(old) == 1; file.write_text(text.replace(old, new))")
    return shlex.join(["/usr/bin/python3", "-c", program, header.split()[-1], old, new])


def script_and_transcript(page):
    script, transcript = [], ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.M | re.S):
        if language == "sh":
            script.append(f"set -e\n{{\n{block}}} >>sh.log 2>&1\nset +e")
        elif language == "console":
            transcript += block
            # The prompt is printed by a function that keeps the last exit status, for `echo $?`.
            script += [f"prompt {shlex.quote(command)}; {command}" for command in re.findall(r"^\$ (.*)", block, re.M)]
        elif language == "diff":
            script.append(editing(block))
        else:
            assert language == "cpp" and block in EXAMPLE.read_text()
    return "\n".join(['prompt() { local status=$?; echo "\\$ $1"; return $status; }', *script]), transcript


@pytest.fixture
def checkout(tmp_path):
    """A source tree in which ./dev has nothing left to do."""
    tree = tmp_path / "verbena"
    (tree / "build").mkdir(parents=True)
    (tree / "build" / "release").symlink_to(BUILD)
    (tree / "examples").mkdir()
    (tree / "examples" / EXAMPLE.name).write_text(EXAMPLE.read_text())
    (tree / "dev").write_text(f"#!/bin/sh\ngrep -q \"^$1)\" {shlex.quote(str(SOURCE / 'dev'))}\n")
    (tree / "dev").chmod(0o755)
    (tree / "sh.log").touch()
    yield tree
    print((tree / "sh.log").read_text())  # Shown if the test has failed.


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_page_shows_what_its_commands_print(host, checkout, page):
    script, transcript = script_and_transcript((SOURCE / page).read_text())
    assert "verbena: RDMA WRITE" in transcript
    # The page itself has to put `verbena` on the PATH.
    path = ":".join(folder for folder in os.environ["PATH"].split(":") if not Path(folder).is_relative_to(BUILD))
    shell = host.start_plain("bash", "-c", f"cd {shlex.quote(str(checkout))}\n{script}\nexit 0", env={"PATH": path})
    assert steady(shell.finish()) == steady(transcript)
