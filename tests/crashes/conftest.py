import attrs
import pytest

from tests.crashes import gated
from tests.crashes.nodes import running


@attrs.frozen
class Rig:
    """`gate.accept()` returns when a hold begins, and closing what it gives ends that hold."""

    gate: object
    variables: dict
    log: object

    def serving(self, store, **options):
        return running(self.log, gated.REFERENCE, "--store", store, **self.variables, **options)


@pytest.fixture
async def rig(tmp_path):
    async with gated.open_gate() as (gate, variables):
        yield Rig(gate, variables, log := tmp_path / "server.log")
    assert "Traceback" not in log.read_text()
