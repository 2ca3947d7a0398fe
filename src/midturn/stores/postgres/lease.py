"""A node's one lease, under which it holds all its sessions."""

import contextlib
import logging
import math
import secrets
from collections.abc import Callable

import trio

from midturn.core.errors import StoreError
from midturn.runtime.nursery import open_nursery
from midturn.stores.postgres import statements as sql
from midturn.stores.postgres.address import Address
from midturn.stores.postgres.pool import Chore, Pool

logger = logging.getLogger("midturn")

RENEWALS_PER_LEASE = 10
TRUSTED_PART = 0.8
RETRY_SECONDS = 0.25


class NodeLease:
    """The database's clock says when it ends. Ours says only when to stop counting on it.

    `held` has the epoch of each session claimed since the lease was last in doubt, and is then
    replaced. A lease that has run out is never renewed: the node joins again under another `node`.
    """

    def __init__(self, address: Address) -> None:
        self.node = 0
        self.held: dict[str, int] = {}
        self._seconds = address.lease_seconds
        self._patience = max(self._seconds / 3, 3)  # So there is time to try another connection.
        self._pool = Pool(address, 1, self._patience)  # Its own, which no other work can hold up.
        self._renewing = trio.Lock()
        self._trusted_until = -math.inf
        self._renewed = trio.lowlevel.ParkingLot()
        self._on_loss: Callable[[], None] = lambda: None

    @property
    def is_in_doubt(self) -> bool:
        return trio.current_time() >= self._trusted_until

    async def begin(self) -> None:
        """Getting past a host that does not answer takes longer than a renewal may."""
        async with self._pool.borrow():
            pass
        await self.confirm()

    async def confirm(self) -> None:
        """Return when the lease can be counted on, or raise `StoreError`."""
        if self.is_in_doubt:
            with trio.move_on_after(self._patience):
                async with self._renewing:
                    if self.is_in_doubt:
                        await self._renew()
        if self.is_in_doubt:
            raise StoreError("This node cannot renew its lease.")

    async def keep(self, on_loss: Callable[[], None]) -> None:
        self._on_loss = on_loss
        async with open_nursery() as nursery:
            nursery.start_soon(self._keep_renewing)
            while True:
                await trio.sleep_until(self._trusted_until)
                if self.is_in_doubt:
                    self._lose()
                    await self._renewed.park()

    async def leave(self, channel: str) -> None:
        """Let the others take what we still have, without waiting for the lease to run out."""
        with contextlib.closing(self._pool), contextlib.suppress(StoreError):
            if self.node:
                await self._pool.run(sql.LEAVE, self.node, channel)

    async def _keep_renewing(self) -> None:
        interval, chore = self._seconds / RENEWALS_PER_LEASE, Chore("renew its lease")
        while True:
            await trio.sleep(min(interval, RETRY_SECONDS) if chore.is_failing else interval)
            with chore.attempt():
                async with self._renewing:
                    await self._renew()

    async def _renew(self) -> None:
        began = trio.current_time()
        if not (self.node and await self._pool.run(sql.RENEW, self.node, self._seconds)):
            self._lose()
            node = secrets.randbits(62) + 1
            await self._pool.run(sql.JOIN, node, self._seconds)
            self.node = node
        self._trusted_until = began + self._seconds * TRUSTED_PART
        self._renewed.unpark_all()

    def _lose(self) -> None:
        if self.held:
            logger.error("This node's lease is running out, so it suspends its sessions")
        self._trusted_until, self.held = -math.inf, {}
        self._on_loss()
