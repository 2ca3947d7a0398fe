"""Real streams, requests and errors. They are kept beside the checkout, and skipped if absent."""

import json
import random
from pathlib import Path

import httpx
import pytest

WIRE = Path(__file__).resolve().parents[3] / "shared" / "wire"

each_split = pytest.mark.parametrize("split", ["whole", "bytes", 1, 2, 3])


def each(pattern):
    return pytest.mark.parametrize("path", sorted(WIRE.glob(pattern)), ids=lambda path: path.stem)


def expected_of(path):
    return json.loads(path.with_suffix(".expected.json").read_bytes())


def error_response(path):
    recorded = json.loads(path.read_bytes())
    return httpx.Response(recorded["status"], headers=recorded["headers"], content=recorded["body"])


def pieces_of(body, split):
    if split == "whole":
        return [body]
    chance, pieces, start = random.Random(split), [], 0
    while start < len(body):
        size = 1 if split == "bytes" else chance.randint(1, 10**split)
        pieces.append(body[start : start + size])
        start += size
    return pieces


def said(message, kind):
    return "".join(part.text for part in message.parts if type(part) is kind)
