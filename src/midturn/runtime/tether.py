"""Having the kernel end a process group if this process dies with no clean-up."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def open_tether() -> Iterator[Callable[[int], None]]:
    """Yield a function that ties a group to the block: however that ends, the group gets TERM.

    When one end of a pipe closes, Linux signals the owner of the other. We hold both ends and
    cannot know which closes first, so the group owns both. Elsewhere this does nothing.
    """
    if sys.platform != "linux":
        yield lambda group: None
        return
    import fcntl

    def tie(group: int) -> None:
        for end in ends:
            with contextlib.suppress(ProcessLookupError):
                fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGTERM)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    ends = os.pipe()
    try:
        yield tie
    finally:
        for end in ends:
            os.close(end)
