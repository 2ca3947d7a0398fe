"""Conversations to hold with a real server, which judges each request itself."""

import itertools

import trio

import midturn


async def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "Sunny, 23 degrees"


async def wait(seconds: int) -> str:
    """Wait for some seconds."""
    await trio.Event().wait()


def open_agent(model, settings, messages=(), tools=(get_weather, wait)):
    config = midturn.AgentConfig(model, tools=tools, settings=settings, max_steps=3)
    return midturn.open_agent(config, messages=messages)


async def ask_the_weather(agent, city):
    result = await agent.run(f"What is the weather in {city}?")
    assert "23" in result.text
    replies = [message for message in result.messages if message.role == "assistant"]
    calls = [call for reply in replies for call in reply.calls if call.name == "get_weather"]
    assert city in calls[0].arguments["city"]
    assert result.usage.input_tokens > 0
    assert result.usage.output_tokens > 0


async def cancel_at(agent, kind, prompt):
    """Cancel at the first event of a kind, but not on blank text. Return whether one came."""

    def on_event(event):
        if event.type == kind and getattr(event, "text", "-").strip():
            agent.cancel()

    unsubscribe = agent.on(on_event)
    try:
        result = await agent.run(prompt)
    except midturn.AbortError:
        return True
    finally:
        unsubscribe()
    assert result.ok, result.error
    return False


async def cancel_in_text(agent):
    assert await cancel_at(agent, "text:delta", "Write a poem about the sea.")
    assert agent.messages[-1].interrupted


async def cancel_in_a_batch(agent):
    assert await cancel_at(agent, "tool:started", "Wait for 30 seconds.")
    assert agent.messages[-1].role == "tool"


async def go_on_after(cancel, model, settings):
    async with open_agent(model, settings) as agent:
        await ask_the_weather(agent, "Paris")
        await cancel(agent)
        await ask_the_weather(agent, "Oslo")


async def change_models(models, settings):
    """Each model in turn gets a history in which the one before it was cut twice."""
    stored = midturn.dumps(())
    for model, city in zip([*models, models[0]], itertools.cycle(["Paris", "Oslo", "Rome"])):
        async with open_agent(model, settings, midturn.loads(stored)) as agent:
            await ask_the_weather(agent, city)
            await cancel_in_a_batch(agent)
            await cancel_in_text(agent)
        stored = midturn.dumps(agent.messages)
