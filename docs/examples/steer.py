"""Redirect a busy agent. The new turn knows what the old one had already done."""

import trio

import midturn
from midturn.testing import Pause, Script, call

painting = Pause()


async def paint(colour: str) -> str:
    """Paint the button."""
    await painting.wait()
    return f"the button is {colour}"


async def main() -> None:
    model = Script(call("paint", colour="red"), call("paint", colour="blue"), "It is blue now.")
    async with midturn.open_agent(midturn.AgentConfig(model, tools=[paint])) as agent:
        transcript = midturn.Transcript()
        agent.on(transcript.apply)
        agent.send("Make the button red.")
        agent.send("Then make it bigger.")
        await painting.reached()
        agent.steer("Actually, make it blue.")
        painting.release()
    for turn in transcript.turns:
        print(turn.status, repr(turn.prompt), [part.text for part in turn.parts])


trio.run(main)
# Prints:
# completed 'Make the button red.' ['the button is red']
# dropped 'Then make it bigger.' []
# completed 'Actually, make it blue.' ['the button is blue', 'It is blue now.']
