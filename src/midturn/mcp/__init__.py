"""Tools from Model Context Protocol servers. Using them needs the `mcp` extra."""

from midturn.mcp.server import ServerError
from midturn.mcp.toolset import http, stdio

__all__ = ["ServerError", "http", "stdio"]
