"""Check the engine's invariants, and your own, under every order of interruptions."""

from midturn.runtime.extras import require_extra

require_extra("verify", "Verification", "hypothesis", "tqdm")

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
