import socket
import sys
from pathlib import Path

import pytest

from midturn.local import child
from tests.local.processes import PATIENCE


@pytest.fixture
def gguf(tmp_path, monkeypatch):
    """A model file for the stand-in, which takes llama.cpp's place during the test."""
    monkeypatch.setattr(sys, "path", [str(Path(__file__).with_name("stand_in")), *sys.path])
    path = tmp_path / "model.gguf"
    path.write_text("GGUF")
    yield path
    child.close_all()


@pytest.fixture
def gate(gguf):
    """A listener. The model is loading from when it connects until that connection closes."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        gguf.write_text(f"GGUF hold {listener.getsockname()[1]}")
        yield listener
