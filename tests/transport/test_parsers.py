import itertools

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from midturn.transport.http1 import ResponseParser
from midturn.transport.sse import SseParser
from tests.transport.servers import CHUNKED, UNTIL_CLOSE, chunk, sized

LINES = st.text(" :a\u2028\u0085\x0b\x0c\0é\ufeff", max_size=6).map(str.encode)
EVENTS = st.tuples(st.sampled_from([b"", b"ping"]), st.lists(LINES, min_size=1, max_size=3))
CUTS = st.sets(st.integers(1, 200), max_size=40)
SSE_SOUP = st.lists(st.sampled_from([b"data", b"event", b":", b" ", b"\r", b"\n", b"x"]))


def split(data, cuts):
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def read_events(pieces):
    parser = SseParser()
    return [event for piece in pieces for event in parser.feed(piece)] + parser.close()


@given(st.lists(EVENTS), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans(), CUTS)
def test_events_survive_any_line_ending_and_any_split(events, newline, bom, cuts):
    lines = []
    for name, data in events:
        lines += [b"data: " + line for line in data]
        lines += [b": comment", b"id: 7", *([b"event:" + name] if name else []), b""]
    stream = b"\xef\xbb\xbf" * bom + newline.join(lines)
    expected = [(name, b"\n".join(data)) for name, data in events]
    assert read_events(split(stream, cuts)) == expected
    assert read_events(split(stream, range(1, len(stream)))) == expected


@given(SSE_SOUP.map(b"".join), CUTS)
def test_any_bytes_give_the_same_events_however_they_are_split(stream, cuts):
    assert read_events(split(stream, cuts)) == read_events([stream])


@given(st.lists(st.binary(min_size=1)), st.sampled_from(["length", "chunked", "close"]), CUTS)
def test_a_response_survives_any_split(pieces, framing, cuts):
    body = b"".join(pieces)
    response = {
        "length": sized(body),
        "chunked": CHUNKED + b"".join(map(chunk, pieces)) + b"0\r\ntrailer: x\r\n\r\n",
        "close": UNTIL_CLOSE + body,
    }[framing]
    response = b"HTTP/1.1 103 Hints\r\nlink: x\r\n\r\n" + response
    name, value = response.split(b"\r\n")[4].split(b": ")
    for reads in split(response, cuts), split(response, range(1, len(response))):
        parser, received = ResponseParser(), b""
        for read in [*reads, b""] if framing == "close" else reads:
            assert not parser.complete
            parser.feed(read)
            received += parser.take_body()
        assert (parser.status, parser.headers, received) == (200, [(name, value)], body)
        assert (parser.complete, parser.reusable) == (True, framing != "close")


@pytest.mark.parametrize("response", [sized(b"abc"), CHUNKED + chunk(b"abc") + chunk(b"")])
def test_a_framed_response_cut_at_any_byte_is_an_error(response):
    for cut in range(1, len(response)):
        parser = ResponseParser()
        parser.feed(response[:cut])
        with pytest.raises(httpx.RemoteProtocolError, match="closed the connection"):
            parser.feed(b"")
