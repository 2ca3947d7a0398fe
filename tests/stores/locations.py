"""The `store` fixture."""

import pytest


@pytest.fixture
def store(tmp_path):
    """Where a test's sessions are kept: an empty store of each kind in turn."""
    return str(tmp_path / "sessions.db")
