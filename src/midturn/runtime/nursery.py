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
    raised: list[BaseException] = []
    try:
        async with trio.open_nursery(strict_exception_groups=True) as nursery:
            try:
                yield nursery
            except Exception as error:  # noqa: BLE001 - raised below; trio would copy a group
                raised.append(error)
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raised += group.exceptions
    if not raised:
        return
    # A Cancelled beside an error is not a second error: the next checkpoint raises it again.
    errors = [error for error in raised if not isinstance(error, trio.Cancelled)] or raised[:1]
    if len(errors) > 1 and not all(isinstance(error, KeyboardInterrupt) for error in errors):
        raise BaseExceptionGroup("several errors ended an agent or its batch", errors)
    context = errors[0].__context__
    try:
        raise errors[0]
    finally:
        errors[0].__context__ = context  # Or it would seem to follow from whatever ended the block.
