"""A place for databases."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parent.parent


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Not in the system's temporary folder, which may be in memory and sync nothing."""
    (ROOT / ".nox").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".nox") as name:
        yield Path(name)
