"""How the server serves the page's files. This needs no browser."""

import re

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from midturn.server import page
from tests.web.rig import PACKAGE


@pytest.fixture
async def http():
    app = Starlette(routes=[Mount("/agent", routes=page.routes())])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://x") as http:
        yield http


async def test_the_page_loads_the_allowed_files_and_no_others_under_a_prefix(http):
    reached, waiting = set(), [httpx.URL("/agent/")]
    while waiting:
        answer = await http.get(url := waiting.pop())
        assert answer.status_code == 200, url
        assert "default-src 'none'" in answer.headers["content-security-policy"]
        assert "unsafe" not in answer.headers["content-security-policy"]
        links = re.findall(r'(?:(?:src|href)=|from )"([^"]+)"(?! \*/)', answer.text)
        waiting += (found := {url.join(link) for link in links}) - reached
        reached |= found
    assert {str(url).removeprefix("/agent/web/") for url in reached} == page.ASSETS


@pytest.mark.parametrize(
    "name", ["package.json", "page/index.html", "page", "", "%2e%2e/__init__.py", "store.js/"]
)
async def test_any_other_file_is_not_found(http, name):
    assert (await http.get(f"/agent/web/{name}")).status_code == 404


async def test_a_file_is_served_as_it_is_and_only_once(http):
    answer = await http.get("/agent/web/store.js")
    assert answer.content == (PACKAGE / "store.js").read_bytes()
    assert answer.headers["content-type"] == "text/javascript; charset=utf-8"
    tag = {"if-none-match": answer.headers["etag"]}
    assert (await http.get("/agent/web/store.js", headers=tag)).status_code == 304
    assert (await http.get("/agent/web/http.js", headers=tag)).status_code == 200
