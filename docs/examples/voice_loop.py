"""A voice loop whose history holds only the words that were heard.

The model writes faster than a voice speaks, so a turn has often ended when the user cuts in.
"""

import re

import trio
import trio.testing

import midturn
from midturn.testing import Script


class Voice:
    def __init__(self, agent: midturn.Agent, nursery: trio.Nursery) -> None:
        self.agent, self.nursery = agent, nursery
        self.speaking = trio.CancelScope()
        self.heard = 0  # Characters played, of the last turn in history.
        self.unsent: list[str] = []  # What the user has said since that turn opened.
        agent.on(self.on_event)

    def on_event(self, event: midturn.Event) -> None:
        # Not at the send: one that is cut before it opens leaves neither its message nor its
        # rewrite, so the next must carry its words and still cut the turn before it.
        if isinstance(event, midturn.events.TurnUser):
            self.heard, self.unsent = 0, []

    def user_said(self, words: str) -> None:
        self.speaking.cancel()
        self.speaking = trio.CancelScope()
        self.unsent.append(words)
        heard = self.heard
        handle = self.agent.steer(
            " ".join(self.unsent), now=True, rewrite=lambda m: midturn.truncate(m, heard)
        )
        self.nursery.start_soon(self.speak, handle, self.speaking)

    async def speak(self, handle: midturn.Handle[str], scope: trio.CancelScope) -> None:
        with scope:
            async for text in handle.text_stream():
                for word in re.findall(r"\s*\S+|\s+", text):
                    await trio.sleep(0.3)  # Here you would play it.
                    self.heard += len(word)


async def main() -> None:
    model = Script("Paris is sunny today, with rain from Tuesday on.", "Lyon is cloudy tomorrow.")
    async with midturn.open_agent(midturn.AgentConfig(model)) as agent:
        async with trio.open_nursery() as nursery:
            voice = Voice(agent, nursery)
            voice.user_said("How is the weather?")
            await trio.sleep(1)
            voice.user_said("No, in Lyon.")
            voice.user_said("Tomorrow.")  # So soon that the send before it never opens.
        for message in agent.messages:
            print(f"{message.role:9} | {message.text}")


trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))  # Skips the waits.
# Prints:
# user      | How is the weather?
# assistant | Paris is sunny
# user      | No, in Lyon. Tomorrow.
# assistant | Lyon is cloudy tomorrow.
