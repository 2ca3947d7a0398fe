"""Serves the app inside another, under /agent, to whoever has a cookie. Prints the page's URL."""

import sys

import trio
from starlette.applications import Starlette
from starlette.routing import Mount

import midturn
from midturn.server import create_app, serve
from midturn.sessions import open_sessions
from midturn.testing import Script


async def main(store):
    config = midturn.AgentConfig(Script("Hello."))
    async with open_sessions(config, store) as sessions, trio.open_nursery() as nursery:
        app = create_app(sessions, authenticate=lambda request: request.cookies.get("user"))
        url = await nursery.start(serve, Starlette(routes=[Mount("/agent", app)]), sessions)
        sys.stdout.write(f"{url}/agent\n")
        sys.stdout.flush()


if __name__ == "__main__":
    trio.run(main, sys.argv[1])
