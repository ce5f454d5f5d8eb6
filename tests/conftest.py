import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Host  # noqa: E402


@pytest.fixture
def host(tmp_path):
    """A fabric and a network namespace that only this test uses. What still runs in it at the end is killed."""
    with Host(tmp_path) as made:
        yield made


@pytest.fixture
def open_folder():
    """Like /tmp, for a test that is several users."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o1777)
        yield Path(folder)
