"""Group commit: all sessions' writes share each sync to disk."""

import logging
import math

import trio

from midturn.core.errors import StoreError
from midturn.runtime.backoff import Backoff
from midturn.sessions.journal import StoredJournal
from midturn.stores.contract import Store, Write

logger = logging.getLogger("midturn")

FIRST_WAIT = 0.05
LONGEST_WAIT = 1.0

# Storing and sending one session's deltas takes about half this. Unless a crowd's are spaced out,
# they fill the event loop, and a Stop waits behind them at each of its steps.
SECONDS_PER_STREAM = 0.000_2
CROWD = 25


class Writer:
    """While one commit is on its way, the next gathers. `failure` is set while they fail."""

    def __init__(self, store: Store) -> None:
        self.failure: StoreError | None = None
        self._store = store
        self._changed: dict[StoredJournal, None] = {}
        self._urgent: dict[StoredJournal, None] = {}
        self._deltas_wait_until = -math.inf
        self._asleep = trio.lowlevel.ParkingLot()
        self._backing_off = trio.CancelScope()
        self._attempted = trio.lowlevel.ParkingLot()

    def notice(self, journal: StoredJournal, is_urgent: bool) -> None:
        """Only deltas are not urgent."""
        if (is_urgent or not self._changed) and self._asleep:
            self._asleep.unpark_all()
        self._changed[journal] = None
        if is_urgent:
            self._urgent[journal] = None

    async def check(self) -> None:
        """If commits are failing, try again now, and raise if they still do."""
        if self.failure is not None:
            self._backing_off.cancel()
            await self._attempted.park()
        if self.failure is not None:
            raise StoreError(*self.failure.args)

    async def run(self) -> None:
        backoff = Backoff(FIRST_WAIT, LONGEST_WAIT)
        while True:
            if not self._changed:
                await self._asleep.park()
            if not self._urgent and trio.current_time() < self._deltas_wait_until:
                with trio.move_on_at(self._deltas_wait_until):
                    await self._asleep.park()
            # A turn that has just been started gets to its first request, and shares the commit.
            await trio.lowlevel.checkpoint()
            await self._commit()
            self._attempted.unpark_all()
            if self.failure is None:
                backoff.reset()
            else:
                with trio.move_on_after(backoff.next()) as self._backing_off:
                    await trio.sleep_forever()

    async def _commit(self) -> None:
        writes = self._take()
        try:
            fenced = await self._store.commit(list(writes.values())) if writes else set()
        except StoreError as error:
            if self.failure is None:
                logger.error("Sessions wait until the store works again. %s", error)
            self.failure = error
            for journal in writes:
                journal.on_failed(error)
                self.notice(journal, is_urgent=True)
            return
        if self.failure is not None and writes:
            logger.warning("The store works again")
        self.failure = None
        for journal, write in writes.items():
            if write.id in fenced:
                journal.give_up()
            else:
                journal.on_stored()

    def _take(self) -> dict[StoredJournal, Write]:
        writes = {}
        for journal in self._take_those_due():
            try:
                if not journal.is_over:
                    writes[journal] = journal.take()
            except Exception:
                logger.exception("An event cannot be stored, so its session restarts without it")
                journal.give_up()
        return writes

    def _take_those_due(self) -> dict[StoredJournal, None]:
        due, self._urgent = self._urgent, {}
        if (now := trio.current_time()) < self._deltas_wait_until:
            for journal in due:
                del self._changed[journal]
        else:
            due, self._changed = self._changed, {}
            if len(due) > CROWD:
                self._deltas_wait_until = now + len(due) * SECONDS_PER_STREAM
        return due
