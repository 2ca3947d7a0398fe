"""An agent for `midturn serve` whose tool runs until the test lets it end."""

import contextlib
import os

import trio

import midturn
from midturn.testing import Pause, Script, call

REFERENCE = "tests.crashes.gated:config"


async def hold() -> str:
    """Wait until the test closes the connection."""
    async with await trio.open_tcp_stream("127.0.0.1", int(os.environ["GATE_PORT"])) as stream:
        await stream.receive_some()
    return "Held."


async def respond(request):
    match getattr(request.last_message, "text", None):
        case "hold":
            return call("hold")
        case "hold twice":
            return [call("hold"), call("hold_next")]
        case "hold in mid-sentence":
            return ["Once ", Held(), "more."]
        case "say a lot":
            return "x" * 10 * 2**20
    return "Done."


class Held(Pause):
    async def wait(self):
        await hold()


config = midturn.AgentConfig(
    Script(respond), tools=[hold, midturn.tool(hold, name="hold_next", sequential=True)]
)


@contextlib.asynccontextmanager
async def open_gate():
    """Give a listener that accepts one connection for each hold, and the server's variables."""
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        yield listener, {"GATE_PORT": str(listener.socket.getsockname()[1])}
