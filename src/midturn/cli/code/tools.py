"""The three tools, and how an edit is shown before it is approved."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import attrs
from msgspec import Meta

from midturn.cli.code import files
from midturn.cli.code.edit import BOM, Edit, plain
from midturn.tools.context import ToolContext
from midturn.tools.definition import tool

SYSTEM = (
    "You are a coding assistant working in the user's current directory. "
    "Read a file before you edit it, keep changes small, and check them by running commands."
)
PAGE_LINES = 1000


@attrs.frozen
class Workspace:
    """`root` is a path with no links in it, as `Path.cwd()` is."""

    root: Path

    @property
    def tools(self) -> tuple[Callable[..., Any], ...]:
        return self.read_file, self.edit_file, self.shell

    def read_file(self, path: str, first_line: Annotated[int, Meta(ge=1)] = 1) -> str:
        """Read a text file, or list a directory, up to 1000 lines at a time."""
        file = self._inside(path)
        if file.is_dir():
            lines = sorted(entry.name + "/" * entry.is_dir() for entry in file.iterdir())
        else:
            lines = plain(files.read(file)).removeprefix(BOM).split("\n")
        if first_line > max(1, len(lines)):
            raise ValueError(f"There is no line {first_line}.")
        end = first_line - 1 + PAGE_LINES
        if any(lines[end:]):
            lines[end:] = [f"[There is more: read on with first_line={end + 1}]"]
        return "\n".join(lines[first_line - 1 : end + 1]) or "[Empty]"

    @tool(approval=True, sequential=True)
    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace `old`, which must be in the file exactly once, with `new`.

        To create a file, give an empty `old`.
        """
        file = self._inside(path)
        done = "Edited" if file.exists() else "Created"
        files.write(file, _plan(file, old, new).result())
        return f"{done} {path}."

    @tool(approval=True, sequential=True)
    async def shell(self, command: str, context: ToolContext) -> str:
        """Run a command with sh, with no input. Anything that it leaves running is ended."""
        process = await context.run_process(["sh", "-c", command], cwd=self.root)
        output = (process.stdout + process.stderr).decode(errors="replace")
        return f"Exit status {process.returncode}\n{output}"

    def preview_edit(self, path: str, old: str, new: str) -> str:
        try:
            file = self._inside(path)
            verb = "edit" if file.exists() else "create"
            return f"{verb} {str(file.relative_to(self.root))!r}\n{_plan(file, old, new).diff()}"
        except (OSError, ValueError, RuntimeError) as error:  # The last is a loop of links.
            # An earlier call may yet make it apply, so it is still shown in full.
            diff = Edit("", old, new, "").diff()
            return f"edit {path!r}\nAs things stand, this will fail: {error}\n{diff}"

    def _inside(self, path: str) -> Path:
        file = (self.root / path).resolve()
        # After a loop of links, resolve() leaves the rest of the path as it was.
        if not file.is_relative_to(self.root) or file != file.resolve():
            raise PermissionError(f"{path!r} leads outside the working directory.")
        return file


def _plan(file: Path, old: str, new: str) -> Edit:
    return Edit.find(files.read(file) if old or file.exists() else "", old, new)
