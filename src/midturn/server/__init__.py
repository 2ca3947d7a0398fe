"""Sessions over HTTP: an ASGI app for trio, and a server to run it."""

import importlib.util

if not (importlib.util.find_spec("starlette") and importlib.util.find_spec("hypercorn")):
    raise ImportError(
        "The server needs the `server` extra. Run pip install '.[server]' in your clone of midturn."
    )

from midturn.server.access import bearer
from midturn.server.app import create_app
from midturn.server.serving import serve

__all__ = ["bearer", "create_app", "serve"]
