"""Check the engine's invariants, and your own, under every order of interruptions."""

import importlib.util

if not (importlib.util.find_spec("hypothesis") and importlib.util.find_spec("tqdm")):
    raise ImportError(
        "Verification needs the `verify` extra. "
        "Run pip install '.[verify]' in your clone of midturn."
    )

from midturn.verify.explore import machine
from midturn.verify.ledger import INVARIANTS, Violation
from midturn.verify.replay import replay
from midturn.verify.steps import step
from midturn.verify.sweep import Report, sweep

__all__ = ["INVARIANTS", "Report", "Violation", "machine", "replay", "step", "sweep"]
