"""Server-sent events, with no I/O."""

from midturn.core.errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20
MAX_STRAY_BYTES = 16 * 2**10

_BOM = b"\xef\xbb\xbf"


class SseParser:
    """Splits bytes into `(name, data)` events. Only CR and LF end a line; U+2028 does not.

    `stray` keeps the first lines that are not SSE at all, since they are often an error.
    """

    def __init__(self, max_event_bytes: float = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._tail = bytearray()
        self._after_cr = False
        self._first_line = True
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0
        self.stray = b""

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        events = []
        data = self._data
        for line in self._lines(chunk):
            if line.startswith(b"data: "):
                data.append(line[6:])
                self._size += len(line)
            elif not line:
                if data:
                    events.append((self._name, b"\n".join(data)))
                    data.clear()
                self._name, self._size = b"", 0
            else:
                self._read_field(line)
        if self._size + len(self._tail) > self._max_event_bytes:
            raise ModelError(
                f"The server sent a line or event of over {self._max_event_bytes // 2**20} MiB. "
                "Check that the base URL is a model API.",
                kind="broken_stream",
            )
        return events

    def close(self) -> list[tuple[bytes, bytes]]:
        """Return a last event that the server did not end with a blank line."""
        return self.feed(b"\n\n\n") if self._tail or self._data else []

    def _lines(self, chunk: bytes) -> list[bytes]:
        if self._after_cr and chunk:
            chunk, self._after_cr = chunk.removeprefix(b"\n"), False
        if b"\r" in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        unfinished = lines.pop()
        if lines and (self._tail or self._first_line):
            lines[0] = bytes(self._tail) + lines[0]
            self._tail.clear()
            if self._first_line:
                lines[0], self._first_line = lines[0].removeprefix(_BOM), False
        self._tail += unfinished
        return lines

    def _read_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"event":
            self._name = value
        elif field in (b"data", b"error"):  # Some servers put an error in a field of its own.
            self._name = field if field == b"error" else self._name
            self._data.append(value)
            self._size += len(line)
        elif field not in (b"", b"id", b"retry") and len(self.stray) < MAX_STRAY_BYTES:
            self.stray += line[:MAX_STRAY_BYTES] + b"\n"
