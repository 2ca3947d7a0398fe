import pytest

from tests.cli.server import serving


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def no_event_breaks_the_view(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]
