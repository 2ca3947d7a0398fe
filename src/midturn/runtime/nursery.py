"""A nursery whose lone exception comes out as itself."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


def is_cancelled() -> bool:
    """Whether the calling task's next checkpoint would raise `Cancelled`."""
    return trio.current_effective_deadline() == -math.inf


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """Like `trio.open_nursery`, but only two or more errors make a group."""
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        # A Cancelled beside an error is not a second error: the next checkpoint raises it again.
        errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
        if len(errors) > 1:
            raise
        lone = (errors or group.exceptions)[0]
    else:
        return
    # Raised outside the handler and given its context back, so that the group leaves no trace.
    context = lone.__context__
    try:
        raise lone
    finally:
        lone.__context__ = context
