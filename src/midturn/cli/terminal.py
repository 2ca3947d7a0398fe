"""The chat's prompt and keys, drawn under the terminal's ordinary scrollback."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.renderer import CPR_Support, print_formatted_text
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar, TextArea

from midturn.cli.commands import Commands
from midturn.cli.conversation import Conversation
from midturn.cli.lines import Line, clip
from midturn.cli.questions import Previews
from midturn.cli.view import View
from midturn.runtime.to_asyncio import on_asyncio

STYLE = Style.from_dict(
    {
        "user": "bold",
        "tool": "ansicyan",
        "note": "ansibrightblack",
        "warning": "ansiyellow",
        "error": "ansired",
        "question": "bold ansiyellow",
        "added": "ansigreen",
        "removed": "ansired",
    }
)


async def converse(
    opening: Callable[[View], AbstractAsyncContextManager[Conversation]],
    banner: str,
    previews: Previews,
) -> int:
    """Chat until the user leaves, and return the exit status."""
    view = View(previews)
    view.say("answer", banner)
    async with opening(view) as conversation:
        terminal = Terminal(conversation, view)
        try:
            status = await on_asyncio(terminal.run())
        except BaseException:
            terminal.salvage()
            raise
    terminal.print_finished()
    return status


class Terminal:
    def __init__(self, conversation: Conversation, view: View) -> None:
        self._view = view
        self._commands = Commands(conversation, view, self._quit)
        search = SearchToolbar()
        self._input = TextArea(
            accept_handler=self._accept,
            get_line_prefix=lambda line, wraps: [("class:user", "  " if line or wraps else "> ")],
            dont_extend_height=True,
            search_field=search,
        )
        live = Window(FormattedTextControl(self._live), dont_extend_height=True)
        status = Window(FormattedTextControl(self._status), height=1)
        self._app = Application[int](
            Layout(HSplit([live, self._input, search, status]), self._input),
            key_bindings=self._keys(),
            style=STYLE,
            erase_when_done=True,
            before_render=lambda _: self._catch_up(),
            min_redraw_interval=1 / 60,
            terminal_size_polling_interval=None,
        )
        # Esc also begins other keys' sequences. By default it waits 1.5 s in all for the rest.
        self._app.ttimeoutlen, self._app.timeoutlen = 0.04, 0.01
        # Told the cursor's row, the prompt would claim all of the screen below it.
        self._app.renderer.cpr_support = CPR_Support.NOT_SUPPORTED
        view.on_change = self._app.invalidate

    async def run(self) -> int:
        # Tools' processes have no terminal, so they end only if we live to end them.
        for number in signal.SIGTERM, signal.SIGHUP:
            asyncio.get_running_loop().add_signal_handler(number, self._quit, 128 + number)
        return await self._app.run_async(handle_sigint=False)

    def print_finished(self) -> None:
        # Not run_in_terminal: it leaves raw mode, which would echo keys typed at that moment.
        if rows := self._view.take(self._width):
            self._app.renderer.erase()
            print_formatted_text(self._app.output, _styled([*rows, Line("answer", "")]), STYLE)

    def salvage(self) -> None:
        """The chat is ending against the user's will, and the prompt has been erased."""
        self._view.leave(self._input.text)
        self.print_finished()

    def _catch_up(self) -> None:
        self.print_finished()
        if not self._input.text and (unsent := self._commands.unsent()):
            self._input.buffer.insert_text(unsent)

    @property
    def _width(self) -> int:
        return self._app.output.get_size().columns - 1  # Terminals differ over the last column.

    def _live(self) -> FormattedText:
        return _styled(self._view.live(self._width))

    def _status(self) -> FormattedText:
        return _styled([Line("note", clip(self._view.status(), self._width))])

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._input.buffer
        typing, empty = has_focus(buffer), Condition(lambda: not buffer.text)
        keys.add("enter", filter=typing)(lambda _: buffer.validate_and_handle())
        keys.add("escape", "enter", filter=typing)(lambda _: buffer.insert_text("\n"))
        keys.add("escape", filter=typing)(lambda _: self._cancel())
        keys.add("c-c", filter=typing)(lambda _: self._interrupt())
        keys.add("c-d", filter=typing & empty)(lambda _: self._quit())
        keys.add("c-z")(lambda _: self._app.suspend_to_background())
        return keys

    def _accept(self, buffer: Buffer) -> bool:
        self._commands.enter(buffer.text)
        return False  # The line is not kept.

    def _cancel(self) -> None:
        self._commands.cancel()

    def _interrupt(self) -> None:
        if self._commands.cancel():
            return
        if self._input.text:
            self._input.buffer.reset()
        else:
            self._quit()

    def _quit(self, status: int = 0) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit(result=status)


def _styled(rows: list[Line]) -> FormattedText:
    fragments = [part for row in rows for part in [(f"class:{row.style}", row.text), ("", "\n")]]
    return FormattedText(fragments[:-1])
