"""Tasks that wait for the next delta."""

import trio
from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled


class Waiters(dict[Task, None]):
    """All that a stream needs of `trio.lowlevel.ParkingLot`, at half the cost."""

    __slots__ = ()

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> None:
        def leave(_: object) -> Abort:
            del self[task]
            return Abort.SUCCEEDED

        self[task := current_task()] = None
        await wait_task_rescheduled(leave)

    @trio.lowlevel.enable_ki_protection
    def wake(self) -> None:
        for task in self:
            reschedule(task)
        self.clear()
