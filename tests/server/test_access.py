"""Who gets in, whose sessions they see, and what other sites' pages can do."""

import pytest
from starlette.exceptions import HTTPException

import midturn
from midturn.server import bearer, create_app
from midturn.testing import Pause, call
from tests.server.speak import Chat, refusal
from tests.server.support import served

SITE = "https://app.example.com"
OF_A_SESSION = [
    *[("POST", f"/{route}") for route in ("send", "steer", "cancel", "stop", "clear", "compact")],
    ("POST", "/calls/c"),
    ("GET", "/events?after=999"),
    ("GET", ""),
    ("DELETE", ""),
]


def by_cookie(request):
    return request.cookies.get("user")


async def signed_in_by_cookie(server):
    del server.http.headers["authorization"]
    server.http.headers["cookie"] = "user=ada"
    return await Chat.create(server.http)


@pytest.mark.parametrize(
    "header", [None, "", "Bearer", "Bearer wrong", "Bearer right2", "Basic right", b"Bearer \xe9"]
)
async def test_without_the_token_every_route_is_401_but_the_public_ones(store, header):
    async with served(store, app={"authenticate": bearer("right", "ada")}) as server:
        path = f"/v1/sessions/{(await server.sessions.create(owner='ada')).id}"
        del server.http.headers["authorization"]
        headers = {} if header is None else {"authorization": header}
        routes = [(method, path + end) for method, end in OF_A_SESSION]
        for method, url in [*routes, ("GET", "/v1/sessions"), ("POST", "/v1/sessions")]:
            response = await server.http.request(method, url, headers=headers)
            assert refusal(response)[:2] == (401, "unauthorized")
            assert response.headers["www-authenticate"] == "Bearer"
        for url in "/healthz", "/openapi.json", "/":
            assert (await server.http.get(url, headers=headers)).status_code == 200
        assert (await server.http.get(path, headers={"authorization": "bearer  right"})).is_success


@pytest.mark.parametrize("is_loaded", [False, True])
async def test_anothers_session_is_answered_exactly_like_a_missing_one(store, is_loaded):
    async with served(store, Pause()) as server:
        chat = await Chat.create(server.http)
        if is_loaded:
            await chat.send("a")
        server.http.headers["authorization"] = "Bearer eve"
        for method, end in OF_A_SESSION:
            for body in b'{"text": "Hi."}', b"{", b"":
                answers = {
                    refusal(
                        await server.http.request(method, f"/v1/sessions/{id}{end}", content=body)
                    )
                    for id in (chat.id, "0" * 32, "nonsense", "%00", chat.id.upper())
                }
                assert answers == {(404, "not_found", "There is no such session.")}
        assert (await server.http.get("/v1/sessions")).json()["sessions"] == []
        server.http.headers["authorization"] = "Bearer ada"
        assert await chat.statuses() == ({"a": "running"} if is_loaded else {})


async def test_authenticate_may_be_async_and_may_raise_its_own_refusal(store):
    async def authenticate(request):
        if "x-user" not in request.headers:
            raise HTTPException(403, "Your plan has ended.", {"x-plan": "none"})
        return request.headers["x-user"]

    async with served(store, app={"authenticate": authenticate}) as server:
        response = await server.http.post("/v1/sessions")
        assert refusal(response) == (403, "forbidden", "Your plan has ended.")
        assert response.headers["x-plan"] == "none"
        await server.http.post("/v1/sessions", headers={"x-user": "bo"})
        assert [session.owner for session in await server.sessions.list()] == ["bo"]


@pytest.mark.parametrize("authenticate", [lambda _: True, lambda _: "", lambda _: {}["secret"]])
async def test_a_faulty_authenticate_lets_nobody_in_and_tells_only_the_log(
    store, authenticate, caplog
):
    async with served(store, app={"authenticate": authenticate}) as server:
        answer = refusal(await server.http.get("/v1/sessions"))
    assert answer == (500, "internal", "The server failed; see its log.")
    assert "Traceback" in caplog.text


async def test_authorize_is_asked_about_each_command_and_a_refusal_changes_nothing(store):
    asked = []

    async def authorize(request, session, action):
        asked.append((session.owner, session.metadata["plan"], action))
        return "x-staff" in request.headers

    @midturn.tool(approval=True)
    async def refund() -> None:
        """Pay it back."""

    async with served(
        store, call("refund"), tools=[refund], app={"authorize": authorize}
    ) as server:
        session = await server.sessions.create(owner="ada", metadata={"plan": "free"})
        chat = Chat(server.http, f"/v1/sessions/{session.id}")
        await session.send("Go.", turn_id="a")
        waiting = await chat.wait_for("tool:waiting")
        route = f"calls/{waiting['call_id']}"
        answers = [await chat.post(name, text="Go.") for name in ("send", "steer")]
        answers += [await chat.post(name) for name in ("cancel", "stop", "clear", "compact")]
        answers += [
            await chat.post(route, turn_id="a", action=a) for a in ("approve", "deny", "cancel")
        ]
        assert {status for status, _ in answers} == {403}
        assert refusal(await server.http.delete(chat.path))[0] == 403
        assert (await chat.snapshot())["cursor"] == waiting["seq"]
        actions = "send steer cancel stop clear compact approve deny cancel_call delete"
        assert asked == [("ada", "free", action) for action in actions.split(" ")]
        server.http.headers["x-staff"] = "yes"
        assert (await chat.post(route, turn_id="a", action="approve"))[0] == 202


@pytest.mark.parametrize(("origins", "allowed"), [((), None), ([f" {SITE.upper()}/"], SITE)])
async def test_cors_is_off_unless_an_origin_is_named(store, origins, allowed):
    preflight = {
        "access-control-request-method": "DELETE",
        "access-control-request-headers": "authorization, idempotency-key, last-event-id",
    }
    async with served(store, app={"origins": origins}) as server:
        for origin, expected in (SITE, allowed), ("https://other.example.com", None):
            server.http.headers["origin"] = origin
            asked = await server.http.options("/v1/sessions", headers=preflight)
            assert asked.is_success == bool(expected)
            for path in "/v1/sessions", "/v1/sessions/missing":
                response = await server.http.get(path)
                assert response.headers.get("access-control-allow-origin") == expected
                assert (
                    not expected
                    or "retry-after" in response.headers["access-control-expose-headers"]
                )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 202),
        ({"sec-fetch-site": "same-origin", "origin": "https://public.example.com"}, 202),
        ({"sec-fetch-site": "cross-site", "origin": SITE}, 202),
        ({"origin": "https://chat.example.com", "host": "chat.example.com"}, 202),
        ({"sec-fetch-site": "cross-site", "origin": "https://other.example.com"}, 403),
        ({"sec-fetch-site": "same-site", "origin": "https://other.example.com"}, 403),
        ({"origin": "https://other.example.com"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_another_sites_page_cannot_post_with_the_users_cookie(store, headers, status):
    async with served(store, "Yes.", app={"authenticate": by_cookie, "origins": SITE}) as server:
        chat = await signed_in_by_cookie(server)
        headers = {"content-type": "text/plain", **headers}
        response = await server.http.post(
            f"{chat.path}/send", content='{"text": "Go."}', headers=headers
        )
        assert response.status_code == status
        assert bool(await chat.statuses()) == (status == 202)


async def test_create_app_refuses_what_could_not_be_meant(store):
    async def view(event):
        return event

    async with served(store) as server:
        with pytest.raises(TypeError, match="authenticate"):
            create_app(server.sessions)
        for options, message in [
            ({"authenticate": "token"}, "authenticate is a function"),
            ({"authorize": True}, "authorize is a function"),
            ({"view": view}, "plain function"),
            ({"view": "hide"}, "plain function"),
            ({"origins": ["*"]}, "An origin looks like"),
            ({"origins": [f"{SITE}/chat"]}, "An origin looks like"),
        ]:
            with pytest.raises(midturn.ConfigError, match=message):
                create_app(server.sessions, **{"authenticate": by_cookie, **options})
    with pytest.raises(midturn.ConfigError, match="A token is"):
        bearer("")
