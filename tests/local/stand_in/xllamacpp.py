"""Stands in for llama.cpp in the child. The model file's text after "GGUF" says what it does.

Its every answer is JSON that describes its process and the request.
"""

import ctypes
import json
import os
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace


class CommonParams:
    def __init__(self):
        self.model = SimpleNamespace()
        self.cpuparams = SimpleNamespace()
        self.cpuparams_batch = SimpleNamespace()


class Server:
    def __init__(self, params):
        os.write(1, b"noise\n")
        os.write(2, b"0.00.000.344 I srv init: noise\n")
        match Path(params.model.path).read_text().split():
            case ["GGUF", "damaged"]:
                os.write(2, b"0.00.030.082 E llama_model_load: the model is corrupted\n")
                raise RuntimeError("Failed to init server")
            case ["GGUF", "crash"]:
                os.kill(os.getpid(), signal.SIGKILL)
            case ["GGUF", "hold", port]:
                with socket.create_connection(("127.0.0.1", int(port))) as gate:
                    # PyDLL keeps the GIL, as the real loading does.
                    ctypes.PyDLL(None).read(gate.fileno(), ctypes.create_string_buffer(1), 1)
        server = ThreadingHTTPServer((*params.hostnames, params.port), Handler)
        self.listening_address = "http://{}:{}".format(*server.server_address)
        threading.Thread(target=server.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        facts = {"pid": os.getpid(), "variables": list(os.environ), "request": request}
        choice = {"index": 0, "delta": {"content": json.dumps(facts)}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode())
