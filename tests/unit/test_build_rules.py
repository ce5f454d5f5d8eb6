"""The rules that the build and the lint enforce on the source: the layers, and the version of the shared layouts."""
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(os.environ["TEST_SOURCE_DIR"])


def lint(root, name, text):
    (root / name).parent.mkdir(parents=True)
    (root / name).write_text(text)
    return subprocess.run([sys.executable, SOURCE / "lint" / "layers.py", root], capture_output=True, text=True)


@pytest.mark.parametrize("name, text, reason", [
    ("device/a.cpp", "#include <unistd.h>", "is a system header"),
    ("device/a.cpp", "#  include <sys/socket.h>", "is a system header"),
    ("device/a.cpp", "#include <csignal>", "is a system header"),
    ("device/a.cpp", '#include "os/linux/signals.hpp"', "is for one system"),
    ("device/a.cpp", "#if defined(_WIN32)", "asks which system"),
    ("device/a.cpp", '#include "roce/requester.hpp"', "device may not include"),
    ("roce/a.cpp", '#include "local/peer.hpp"', "roce may not include"),
    ("os/linux/a.cpp", '#include "report/report.hpp"', "os may not include"),
    ("device/a.hpp", "#pragma once", "opens with a comment"),
    ("device/a.cpp", "static std::mutex mutex;", "needs a rank"),
    ("os/linux/a.cpp", "pthread_atfork(a, b, c);", "handlers of fork"),
    ("elsewhere/a.cpp", "", "not in the table"),
])
def test_the_lint_refuses(tmp_path, name, text, reason):
    result = lint(tmp_path, name, text)
    assert result.returncode == 1 and name in result.stdout and reason in result.stdout


@pytest.mark.parametrize("name, text", [
    ("device/a.hpp", '// What it is for.\n#include <infiniband/verbs.h>\n#include <mutex>\n#include "os/fd.hpp"'),
    ("os/linux/a.cpp", '#include <unistd.h>\n#include "os/linux/signals.hpp"'),
    ("linux/sockets/a.cpp", '#include <unistd.h>\n#include "linux/stream/stream.hpp"'),
])
def test_the_lint_allows(tmp_path, name, text):
    result = lint(tmp_path, name, text)
    assert (result.returncode, result.stdout) == (0, "")


def digest(folder, text):
    (folder / "layout.hpp").write_text(text)
    (folder / "digest.cmake").write_text(
        f'include("{SOURCE}/cmake/LayoutDigest.cmake")\nverbena_layout_digest(digest layout.hpp)\nmessage(${{digest}})')
    return int(subprocess.run(["cmake", "-P", "digest.cmake"], cwd=folder, capture_output=True, check=True).stderr, 16)


def test_the_version_follows_the_layout_and_not_its_comments(tmp_path):
    original = digest(tmp_path, "struct Record { int first; int second; };")
    assert digest(tmp_path, "// A record.\nstruct Record {\n  int first;  // One.\n  int second;\n};\n") == original
    assert digest(tmp_path, "struct Record { int second; int first; };") != original
