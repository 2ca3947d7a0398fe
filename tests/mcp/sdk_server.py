"""A server on the official SDK, which speaks the 2026 protocol. It runs as the plain one does."""

import json
import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", log_level="ERROR")
changed = anyio.Condition()
cancels = []


@server.tool()
async def wait(label: str, context: Context) -> None:
    try:
        await context.report_progress(0, message="waiting")
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            async with changed:
                cancels.append(label)
                changed.notify_all()


@server.tool()
async def cancellations(at_least: int) -> str:
    async with changed:
        await changed.wait_for(lambda: len(cancels) >= at_least)
    return json.dumps(cancels)


@server.tool()
async def learn(name: str, context: Context) -> None:
    server.add_tool(lambda: "Learnt.", name)
    await context.notify_tools_changed()


@server.tool()
async def die() -> None:
    os._exit(3)


if __name__ == "__main__":
    if "http" in sys.argv:
        listener = socket.create_server(("127.0.0.1", 0))
        os.write(1, b"%d\n" % listener.getsockname()[1])
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([listener])
    else:
        server.run()
