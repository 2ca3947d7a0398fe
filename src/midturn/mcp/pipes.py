"""The stdio transport.

The SDK's own leaves a server's children running if the server exits, and holds up a cancelled
set-up for two seconds.
"""

import contextlib
import json
import math
from collections.abc import AsyncIterator, Mapping, Sequence

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from midturn.mcp.server import LAST_WORDS_CHARS, MAX_MESSAGE_BYTES, Link
from midturn.runtime import processes
from midturn.runtime.nursery import open_nursery

# How long a server has to exit once its input ends, and again after TERM.
GRACE_SECONDS = 1.0


@contextlib.asynccontextmanager
async def open_pipes(
    link: Link, argv: Sequence[str], env: Mapping[str, str], cwd: processes.Argument | None
) -> AsyncIterator[
    tuple[MemoryObjectReceiveStream[SessionMessage], MemoryObjectSendStream[SessionMessage]]
]:
    """Run a server in a session of its own, out of reach of the terminal's Ctrl-C."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage]()
    # Unbounded, so that a cancel never waits for a server that has stopped reading.
    outgoing, unsent = anyio.create_memory_object_stream[SessionMessage](math.inf)
    reading = trio.CancelScope()

    async def listen(stdout: trio.abc.ReceiveStream, stderr: trio.abc.ReceiveStream) -> None:
        with deliver:
            with reading:
                async with open_nursery() as nursery:
                    nursery.start_soon(_keep_last_words, stderr, link)
                    await _read(stdout, deliver, link)
                    reading.relative_deadline = GRACE_SECONDS
                    await process.wait()
            if not link.ended.is_set():
                link.lose(_ending(process.returncode))

    async def notice_exit() -> None:
        await process.wait()
        reading.relative_deadline = processes.DRAIN_SECONDS  # Its children may hold the pipes.

    with deliver, incoming, outgoing, unsent:
        async with processes.open_group(argv, cwd, env) as process:
            assert process.stdin and process.stdout and process.stderr  # noqa: PT018
            try:
                async with open_nursery() as nursery:
                    nursery.start_soon(_write, process.stdin, unsent)
                    nursery.start_soon(listen, process.stdout, process.stderr)
                    nursery.start_soon(notice_exit)
                    yield incoming, outgoing
                    outgoing.close()
                    with trio.move_on_after(GRACE_SECONDS):
                        await process.wait()
                    nursery.cancel_scope.cancel()
            finally:
                with trio.move_on_after(GRACE_SECONDS + processes.KILL_SECONDS, shield=True):
                    async with process.stdin, process.stdout, process.stderr:
                        await processes.end_group(process, GRACE_SECONDS)


async def _write(
    pipe: trio.abc.SendStream, messages: MemoryObjectReceiveStream[SessionMessage]
) -> None:
    async with pipe:
        with contextlib.suppress(trio.BrokenResourceError):  # The reader finds out why.
            async for each in messages:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                await pipe.send_all(line.encode() + b"\n")


async def _read(
    pipe: trio.abc.ReceiveStream, deliver: MemoryObjectSendStream[SessionMessage], link: Link
) -> None:
    unfinished = bytearray()
    async for data in pipe:
        unfinished += data
        if len(unfinished) > MAX_MESSAGE_BYTES:
            return link.lose(f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes")
        if b"\n" in data:
            *lines, unfinished = unfinished.split(b"\n")
            for message in filter(None, map(_parse, lines)):
                with contextlib.suppress(anyio.BrokenResourceError):  # The client has closed.
                    await deliver.send(SessionMessage(message))
    return None


def _parse(line: bytearray) -> types.JSONRPCMessage | None:
    """Skip what servers print by mistake, but leave no call waiting on a damaged answer."""
    value = None
    try:
        value = json.loads(line.decode(errors="replace"))
        return types.jsonrpc_message_adapter.validate_python(value, by_name=False)
    except ValueError:
        match value:
            case {"jsonrpc": _, "id": int(id) | str(id), **rest} if "method" not in rest:
                error = types.ErrorData(code=types.PARSE_ERROR, message="The answer is malformed.")
                return types.JSONRPCError(jsonrpc="2.0", id=id, error=error)
        return None


async def _keep_last_words(pipe: trio.abc.ReceiveStream, link: Link) -> None:
    tail = b""
    async for data in pipe:
        # More than is shown, so that a secret is still whole when it is looked for.
        tail = (tail + data)[-16 * LAST_WORDS_CHARS :]
        link.last_words = tail.decode(errors="replace")


def _ending(status: int | None) -> str:
    if status is None:
        return "it closed its output"
    return f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}"
