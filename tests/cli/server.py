"""A Chat Completions server on loopback that plays the replies it was given."""

import contextlib
import http.server
import json
import threading

PATIENCE = 60


class Gate(threading.Event):
    """A point where a reply holds until the test sets it."""


def chunk(finish=None, **delta):
    event = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(event)}\n\n".encode()


def call(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return chunk(tool_calls=[{"index": 0, "type": "function", "function": function}])


END = chunk("stop") + b"data: [DONE]\n\n"


class Server(http.server.ThreadingHTTPServer):
    """A reply is an answer's text, `(status, message)`, or an iterable of text, bytes and gates.

    The last reply is repeated.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.replies = ["Hello."]
        self.requests = []
        self.headers = []
        self.paths = []

    def play(self, *replies):
        self.replies = list(replies)

    @property
    def prompts(self):
        """The last message of each request."""
        return [request["messages"][-1]["content"] for request in self.requests]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        server.headers.append(self.headers)
        server.paths.append(self.path)
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        with contextlib.suppress(ConnectionError):
            match reply:
                case str(text):
                    self.answer(200, [text, END])
                case (int(status), str(message)):
                    self.answer(status, [json.dumps({"error": {"message": message}}).encode()])
                case _:
                    self.answer(200, reply)

    def answer(self, status, pieces):
        self.send_response(status)
        self.send_header("retry-after", "0")
        self.end_headers()
        for piece in pieces:
            if isinstance(piece, Gate):
                piece.wait(PATIENCE)
            else:
                self.wfile.write(chunk(content=piece) if isinstance(piece, str) else piece)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def in_thread(server):
    with server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def serving():
    return in_thread(Server())
