"""The child process: it gets the model ready, reports to its parent, and serves it."""

import fcntl
import os
import re
import secrets
import sys
import tempfile
import threading
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from midturn.core.errors import ModelError, describe
from midturn.local.cache import tiny_model
from midturn.local.child import Address

CONTEXT_TOKENS = 8192
MOST_THREADS = 8

_LOGGED_ERROR = re.compile(r"^[\d.]+ E (?:\w+: )?(.+)", re.MULTILINE)


def main(path: str) -> NoReturn:
    parent = os.fdopen(os.dup(1), "wb", buffering=0)
    _silence(1)
    _follow_parent()
    report: Address | str
    try:
        _server, report = _serve(path)  # It serves for as long as it is referred to.
    except Exception as error:  # noqa: BLE001 - the parent raises it.
        cause = error if isinstance(error, ModelError) else describe(error)
        report = " ".join(f"The local model could not start. {cause}".split())
    _silence(2)
    parent.write(msgspec.json.encode(report) + b"\n")
    _exit_with_parent()


def _follow_parent() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Loading holds the GIL, which stalls that thread. So the pipe's end also raises SIGIO,
    # which on Linux is fatal.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)


def _exit_with_parent() -> NoReturn:
    os.read(0, 1)  # Nothing is ever written, and the pipe ends however the parent does.
    os._exit(0)


def _serve(path: str) -> tuple[object, Address]:
    # First, so that a wheel that cannot run here fails before the download.
    import xllamacpp

    key = secrets.token_urlsafe()
    params = xllamacpp.CommonParams()
    _configure(params, key)
    params.model.path = path or str(tiny_model())
    if not path:
        params.chat_template = (resources.files("midturn.local") / "chat.jinja").read_text("utf-8")

    # llama.cpp tells only its log why it failed.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        try:
            server = xllamacpp.Server(params)
        except RuntimeError as error:
            log.seek(0)
            cause = logged[1] if (logged := _LOGGED_ERROR.search(log.read())) else error
            raise ModelError(
                f"llama.cpp cannot load {params.model.path}: {cause}",
                remedy="Try another GGUF file." if path else "Delete that file and try again.",
            ) from None
    return server, Address(server.listening_address, key)


def _configure(params: Any, key: str) -> None:
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.use_jinja = True
    params.n_ctx = CONTEXT_TOKENS
    params.n_parallel = 1  # More would divide the context between them.
    params.n_batch = 128  # While it reads a prompt, a cancel is noticed only between batches.
    params.cache_ram_mib = 512  # For the prompts of conversations that take turns.
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = min(_cores(), MOST_THREADS)


def _cores() -> int:
    # llama.cpp's own count includes cores that this process may not use.
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _silence(descriptor: int) -> None:
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), descriptor)


if __name__ == "__main__":
    main(sys.argv[1])
