import pytest

from tests.cli.server import serving


@pytest.fixture
def server():
    with serving() as server:
        yield server
