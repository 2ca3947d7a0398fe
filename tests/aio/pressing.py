"""Run a turn again and again, with a second Ctrl-C at a later function call each time."""

import asyncio
import faulthandler
import signal
import sys

import trio
import uvloop

import midturn
from midturn import aio
from midturn.testing import Script, call

STRIDE = 11


async def work() -> str:
    await asyncio.sleep(0)
    return "Done."


async def main(calls_left, presses):
    def press(frame, event, _):
        nonlocal calls_left
        calls_left -= event == "call"
        if calls_left < 0:
            sys.setprofile(None)
            for _ in range(2):
                presses.append(frame.f_code.co_qualname)
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    config = midturn.AgentConfig(Script([call("work")] * 2, "Hi."), tools=[work])
    async with aio.open_agent(config) as agent:
        sys.setprofile(press)
        try:
            async for _ in agent.send("Go").events():
                pass
        finally:
            sys.setprofile(None)
    if presses:
        await asyncio.Event().wait()


def sweep(run):
    done = 0
    while True:
        faulthandler.dump_traceback_later(60, exit=True)
        presses = []
        try:
            run(main(done * STRIDE, presses))
        except KeyboardInterrupt:
            assert not trio.lowlevel.in_trio_run(), presses
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, presses
            done += 1
        else:
            assert not presses
            return done


if __name__ == "__main__":
    sys.stdout.write(str(sweep({"asyncio": asyncio, "uvloop": uvloop}[sys.argv[1]].run)))
