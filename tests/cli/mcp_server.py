"""A real MCP server, with one tool named by its argument. With a second, it serves HTTP there."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("test")


@server.tool(name=sys.argv[1].replace(" ", "_"))
def greet(name: str) -> str:
    print("noise \x1b]2;owned\x07", file=sys.stderr, flush=True)  # noqa: T201
    return f"{sys.argv[1]}, {name}"


if len(sys.argv) == 2:
    server.run()
else:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
