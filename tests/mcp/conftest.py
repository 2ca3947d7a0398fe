import functools

import pytest

import midturn
from tests.mcp.servers import PLAIN, SDK, listening


@pytest.fixture(params=["stdio", "http"])
def toolset(request):
    """Makes toolsets for a server: the plain one, unless the parameter ends in "-sdk"."""
    argv = SDK if request.param.endswith("-sdk") else PLAIN
    if request.param.startswith("stdio"):
        yield functools.partial(midturn.mcp.stdio, argv)
    else:
        with listening(argv) as server:
            yield functools.partial(midturn.mcp.http, server.url)
