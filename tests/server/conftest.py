import logging

import pytest


@pytest.fixture
def no_errors_logged(caplog):
    yield
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []
