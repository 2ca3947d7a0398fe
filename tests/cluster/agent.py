"""What the nodes of the scenarios run. All that it says names the process that said it."""

import os

import trio

import midturn
from midturn.testing import Script, call


async def visit(port: int) -> str:
    """Show the test that this call has begun, and wait for it to hang up."""
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.receive_some()
    return "visited"


class Model:
    """It answers "talk [SECONDS]" without end, "visit PORT" with that call, and else at once."""

    async def respond(self, request, reply):
        last = request.last_message
        match last.text.split() if last.role == "user" else []:
            case ["talk", *pace]:
                while True:
                    reply.text(f"{os.getpid()} ")
                    await trio.sleep(float(*pace or [0.01]))
            case ["visit", port]:
                await Script(call("visit", port=int(port))).respond(request, reply)
            case _:
                reply.text(f"{os.getpid()} ")


config = midturn.AgentConfig(Model(), tools=[visit])
