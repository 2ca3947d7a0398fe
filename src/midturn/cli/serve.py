"""`midturn serve`: its options, its token, and what it prints."""

import argparse
import functools
import logging
import os
import secrets
import sys
import urllib.parse
from typing import Any

import trio

from midturn.cli.options import add_model_options, default_store, make_configure
from midturn.cli.text import printable
from midturn.core.errors import ConfigError
from midturn.runtime.nursery import open_nursery


def add_to(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "serve",
        help="serve durable sessions over HTTP, with a chat page",
        description="Serve sessions that survive a restart. Requests need the token in "
        "MIDTURN_TOKEN; if that is not set, one is made and printed in a link.",
    )
    add = parser.add_argument
    add(
        "reference",
        nargs="?",
        metavar="MODULE:CONFIG",
        help="your own AgentConfig, or an async function from (id, owner, metadata) to one",
    )
    add_model_options(parser)
    add(
        "--store",
        metavar="PATH|URL",
        help="an SQLite file or a postgresql:// URL "
        "(default: MIDTURN_STORE, or a file in your data directory)",
    )
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8000, help="0 takes any free one (default: 8000)")
    add(
        "--origin",
        metavar="URL",
        action="append",
        default=[],
        help="let this site's pages call the server; may be repeated",
    )
    parser.set_defaults(run=run)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))  # An error may quote a model or a user.


def run(arguments: argparse.Namespace) -> int:
    try:
        from midturn import server
    except ImportError as error:
        raise ConfigError(str(error)) from None
    from midturn.sessions import open_sessions

    given = os.environ.get("MIDTURN_TOKEN", "").strip()
    token = given or secrets.token_urlsafe(24)
    authenticate = server.bearer(token)
    config = make_configure(arguments.reference, arguments)
    store = arguments.store or default_store()
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("midturn").addHandler(handler)

    async def main() -> None:
        async with open_sessions(config, store) as sessions, open_nursery() as nursery:
            app = server.create_app(sessions, authenticate=authenticate, origins=arguments.origin)
            serve = functools.partial(server.serve, host=arguments.host, port=arguments.port)
            url = await nursery.start(serve, app, sessions)
            link = f"{url}/" if given else f"{url}/#token={urllib.parse.quote(token)}"
            print(f"midturn serves at {link}", flush=True)
            if "://" not in str(store):
                print(printable(f"Sessions are kept in {store}."), file=sys.stderr)

    trio.run(main)
    return 0
