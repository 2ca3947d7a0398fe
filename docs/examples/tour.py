"""The four ways to interrupt a turn, on a scripted model: no network and no key."""

import trio

import midturn
from midturn.testing import Pause, Script, call


async def stop() -> None:
    """The running tool finishes and commits; no further request is made."""
    working = Pause()

    async def refactor(module: str) -> str:
        await working.wait()
        return f"{module} is refactored"

    config = midturn.AgentConfig(Script(call("refactor", module="auth")), tools=[refactor])
    async with midturn.open_agent(config) as agent:
        handle = agent.send("Refactor the auth module.")
        await working.reached()
        agent.stop()
        working.release()
        result = await handle.result()
        print(f"stop: stopped={result.stopped}, kept {result.turn.parts[0].text!r}")


async def clear() -> None:
    """Queued sends are dropped; the active turn is left alone."""
    async with midturn.open_agent(midturn.AgentConfig(Script("One."))) as agent:
        first = agent.send("First.")
        agent.send("Second.")
        agent.send("Third.")
        dropped = agent.clear()
        print(f"clear: dropped {dropped}, and the first said {(await first.result()).text!r}")


async def cancel() -> None:
    """The turn ends now, and what it had said stays in history."""
    model = Script(["Once upon a", Pause(), " time"])
    async with midturn.open_agent(midturn.AgentConfig(model)) as agent:
        handle = agent.send("Tell me a story.")
        async for _ in handle.text_stream():
            handle.cancel("bored")
        try:
            await handle.result()
        except midturn.AbortError as error:
            print(f"cancel: reason={error.reason}, kept {agent.messages[-1].text!r}")


async def signal() -> None:
    """One signal cancels every send that was given it, active or queued."""
    deadline = midturn.Signal.timeout(0.05)
    async with midturn.open_agent(midturn.AgentConfig(Script(Pause()))) as agent:
        for handle in [agent.send(text, signal=deadline) for text in ("Think.", "And more.")]:
            try:
                await handle.result()
            except midturn.AgentAbortError as error:
                print(f"signal: {error.turn.status if error.turn else 'dropped'}, {error.reason}")


async def main() -> None:
    await stop()
    await clear()
    await cancel()
    await signal()


trio.run(main)
# Prints:
# stop: stopped=stop, kept 'auth is refactored'
# clear: dropped 2, and the first said 'One.'
# cancel: reason=bored, kept 'Once upon a'
# signal: cancelled, timed out after 0.05 s
# signal: dropped, timed out after 0.05 s
