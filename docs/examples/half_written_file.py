"""`sweep` finds the bug in a plausible tool, and then shows that the fix holds."""

import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import trio

import midturn
from midturn.testing import Script, call
from midturn.verify import sweep


async def save(path: Path, lines: list[str]) -> str:
    """Replace the notes."""
    async with await trio.open_file(path, "w") as file:
        for line in lines:
            await file.write(line + "\n")
    return "saved"


async def save_safely(path: Path, lines: list[str]) -> str:
    """Replace the notes."""
    draft = path.with_suffix(".draft")
    await save(draft, lines)
    await trio.Path(draft).replace(path)
    return "saved"


@asynccontextmanager
async def setup(tool: Callable[..., object]) -> AsyncIterator[midturn.AgentConfig]:
    with tempfile.TemporaryDirectory() as folder:
        notes = trio.Path(folder, "notes.txt")
        await notes.write_text("old\n")
        model = Script(call(tool.__name__, lines=["milk", "eggs"]), "Saved.", "Anything else?")
        yield midturn.AgentConfig(model, tools=[partial(tool, path=Path(notes))])
        text = await notes.read_text()
        assert text in ("old\n", "milk\neggs\n"), f"the notes are {text!r}"


async def main() -> None:
    try:
        await sweep(partial(setup, save), "Note: milk and eggs.")
    except AssertionError as error:
        print(str(error).replace(__file__, "this file"))
    report = await sweep(partial(setup, save_safely), "Note: milk and eggs.")
    print("The fix holds:", sorted(report.statuses["save_safely"]))


trio.run(main)
# Prints:
# After a cancel at this file:18: AssertionError: the notes are ''
# To replay it: await sweep(setup, 'Note: milk and eggs.', actions=["cancel"], at=6)
# The fix holds: ['interrupted', 'not_started', 'ok']
