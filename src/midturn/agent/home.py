"""Guards against calls that cannot work from where they are made."""

import threading

from midturn.core.errors import MisuseError
from midturn.core.queue import Queue
from midturn.loop.run import Run
from midturn.runtime.threads import is_waited_for_by


class Home:
    """What an agent and its handles share. `stream` has one too, but is no agent."""

    def __init__(self, queue: Queue[Run], *, is_agent: bool) -> None:
        self._queue = queue
        self._thread = threading.get_ident()
        self.is_agent = is_agent

    def check_thread(self) -> None:
        if threading.get_ident() != self._thread:
            raise MisuseError(
                "An agent and its handles belong to trio's thread. From this one, use "
                "trio.from_thread.run_sync(...), asyncio's call_soon_threadsafe, or abort a Signal."
            )

    def check_can_wait_for(self, run: Run) -> None:
        self.check_thread()
        active = self._queue.active
        if not run.ended and active and active.task and is_waited_for_by(active.task):
            raise MisuseError(
                "This would wait for ever: that send cannot end before the turn that is waiting "
                "for it. Send without waiting, or use midturn.generate for a separate request."
            )
