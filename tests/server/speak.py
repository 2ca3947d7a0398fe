"""Speaking to a server without midturn's client: by httpx, and on a bare socket."""

import contextlib
import json

import attrs
import h11
import httpx
import trio


@attrs.frozen
class Chat:
    """One session's routes."""

    http: httpx.AsyncClient
    path: str

    @classmethod
    async def create(cls, http, prefix=""):
        response = await http.post(f"{prefix}/v1/sessions")
        assert response.status_code == 201
        return cls(http, f"{prefix}/v1/sessions/{response.json()['session_id']}")

    @property
    def id(self):
        return self.path.rpartition("/")[2]

    async def post(self, route, key=None, **body):
        """Return the status and the JSON."""
        headers = {} if key is None else {"idempotency-key": key}
        response = await self.http.post(f"{self.path}/{route}", json=body, headers=headers)
        return response.status_code, response.json()

    async def send(self, turn_id, text="Go."):
        status, receipt = await self.post("send", turn_id=turn_id, text=text)
        assert status == 202, receipt
        return receipt

    async def snapshot(self, **params):
        return (await self.http.get(self.path, params=params)).json()

    async def statuses(self):
        return {turn["id"]: turn["status"] for turn in (await self.snapshot())["turns"]}

    async def until(self, turn_id, **params):
        """The events up to the end of a turn."""
        response = await self.http.get(f"{self.path}/events", params={"until": turn_id, **params})
        return events_in(response.content)

    async def run(self, turn_id, text="Go."):
        return await self.until(turn_id, after=(await self.send(turn_id, text))["cursor"])

    async def wait_for(self, type_, **fields):
        """The first such event."""
        wanted, data = {"type": type_, **fields}, b""
        async with (
            self.http.stream("GET", f"{self.path}/events") as response,
            contextlib.aclosing(aiter(response.stream)) as chunks,
        ):
            async for chunk in chunks:
                data += chunk
                for event in events_in(data):
                    if wanted.items() <= event.items():
                        return event
        raise AssertionError(f"The stream ended without {wanted}: {data[-1000:]}")


def events_in(data):
    whole = data.rpartition(b"\n\n")[0]
    return [json.loads(line[6:]) for line in whole.split(b"\n") if line.startswith(b"data: ")]


def types_of(events):
    return [event["type"] for event in events]


def refusal(response):
    """The status, the code and the message, once the error's form has been checked."""
    assert response.headers["content-type"] == "application/json"
    [(key, error)] = response.json().items()
    assert (key, sorted(error)) == ("error", ["code", "message"])
    return response.status_code, error["code"], error["message"]


def head(method, path, *headers, token="ada"):
    credentials = [f"authorization: Bearer {token}"] if token else []
    lines = [f"{method} {path} HTTP/1.1", "host: here", *credentials, *headers]
    return "\r\n".join([*lines, "", ""]).encode()


@contextlib.asynccontextmanager
async def connected(url):
    address = httpx.URL(url)
    async with await trio.open_tcp_stream(address.host, address.port) as stream:
        yield stream


async def read_until(stream, marker):
    data = b""
    while marker not in data:
        more = await stream.receive_some()
        assert more, f"The connection closed after {data[-1000:]}"
        data += more
    return data


async def read_answer(stream):
    """The next answer's status and body."""
    parser, status, body = h11.Connection(h11.CLIENT), None, b""
    parser.send(h11.Request(method="GET", target="/", headers=[("host", "here")]))
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Response):
            status = event.status_code
        elif isinstance(event, h11.Data):
            body += event.data
    return status, body
