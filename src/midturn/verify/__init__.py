"""Check the engine's invariants, and your own, under every order of interruptions."""

import importlib.util

if not (importlib.util.find_spec("hypothesis") and importlib.util.find_spec("tqdm")):
    raise ImportError(
        "Verification needs the `verify` extra. "
        "Run pip install '.[verify]' in your clone of midturn."
    )

from midturn.verify.explore import machine
from midturn.verify.ledger import INVARIANTS, SESSION_INVARIANTS, Violation
from midturn.verify.replay import replay
from midturn.verify.steps import step
from midturn.verify.sweep import sweep
from midturn.verify.trial import Report

__all__ = [
    "INVARIANTS",
    "SESSION_INVARIANTS",
    "Report",
    "Violation",
    "machine",
    "replay",
    "step",
    "sweep",
]
