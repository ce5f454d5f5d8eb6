import pytest

from switched import Ends, Role


@pytest.fixture(params=["both", "server", "client"])
def ends(host, request):
    """The parameter says which of them has the switch."""
    return Ends(*(Role(host, name, request.param in ("both", name)) for name in ("server", "client")))


@pytest.fixture
def port(host):
    return host.free_port()
