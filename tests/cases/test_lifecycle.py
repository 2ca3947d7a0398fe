import json

import httpx
import trio
import trio.testing

from midturn.client import open_client
from midturn.core.errors import SessionError, TurnFailedError
from tests.cases.shared import each_case, in_full, only_those_of


class Server:
    """It answers a cancel, and stores an event, only when it is told to."""

    def __init__(self, state):
        self.state = state
        self.log = []
        self.cancels = []
        self.opened = []
        self.streams = set()
        self.changed = trio.lowlevel.ParkingLot()
        self.answer, self._answers = trio.open_memory_channel(0)

    async def __call__(self, request):
        match request.url.path.rpartition("/")[2]:
            case "send":
                return httpx.Response(202, json={"turn_id": "t1", "cursor": 0, "state": self.state})
            case "events":
                self.opened.append(after := int(request.url.params["after"]))
                return httpx.Response(200, stream=Stream(self, after))
        assert request.url.path == "/v1/sessions/s/cancel"
        self.cancels.append(json.loads(request.content))
        if (answer := await self._answers.receive()) == "lost":
            raise httpx.ReadError("The connection was lost.")
        return httpx.Response(answer["status"], json=answer["body"])


class Stream(httpx.AsyncByteStream):
    def __init__(self, server, after):
        self._server, self._after = server, after
        server.streams.add(self)

    def __aiter__(self):
        return self

    async def __anext__(self):
        server = self._server
        while self in server.streams and self._after == len(server.log):
            await server.changed.park()
        if self not in server.streams:
            raise httpx.ReadError("The connection broke.")
        self._after = seq = self._after + 1
        return f"id: {seq}\ndata: {json.dumps({'seq': seq, **server.log[seq - 1]})}\n\n".encode()

    async def aclose(self):
        self._server.streams.discard(self)


class Callers:
    def __init__(self, response):
        self.outcomes = {}
        self.scopes = {}
        self.cancel = response.cancel
        self._response = response

    async def result(self):
        return (await self._response.result()).status

    async def text(self):
        return "".join([piece async for piece in self._response.text_stream()])

    async def call(self, method, name):
        self.outcomes[name] = "pending"
        with trio.CancelScope() as self.scopes[name]:
            try:
                self.outcomes[name] = await getattr(self, method)()
            except SessionError as error:
                self.outcomes[name] = f"error {error.code}"
            except TurnFailedError:
                self.outcomes[name] = "error turn_failed"


@each_case("lifecycle.json")
async def test_a_response_follows_the_lifecycle(case, autojump_clock):
    server = Server(case["state"])
    async with (
        httpx.AsyncClient(transport=httpx.MockTransport(server)) as http,
        open_client("http://127.0.0.1", client=http) as client,
        trio.open_nursery() as nursery,
    ):
        session = client.session("s")
        callers = Callers(await session.send("Hi"))
        for step in case["steps"]:
            match next(iter(step.items())):
                case "leave", name:
                    callers.scopes[name].cancel()
                case "store", events:
                    server.log += map(in_full, events)
                case "answer", answer:
                    server.answer.send_nowait(answer)
                case "break", _:
                    server.streams.clear()
                case "wait", seconds:
                    await trio.sleep(seconds)
                case "expect", expected:
                    seen = {
                        "calls": callers.outcomes,
                        "cancels": server.cancels,
                        "streams": len(server.streams),
                        "opened": server.opened,
                        "cursor": session.cursor,
                    }
                    assert only_those_of(expected, seen) == expected
                case method, name:
                    nursery.start_soon(callers.call, method, name)
            server.changed.unpark_all()
            await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
