import pytest

pytest.register_assert_rewrite("sides")

from sides import Sides  # noqa: E402


@pytest.fixture(params=["memory", "roce"])
def sides(request, host):
    return Sides(host, request.param == "roce")
