import pytest

pytest.register_assert_rewrite("harness")

from harness import Host  # noqa: E402


@pytest.fixture
def host(tmp_path):
    """A fabric and a network namespace that only this test uses. What still runs in it at the end is killed."""
    with Host(tmp_path) as made:
        yield made
