"""A real IPython kernel, driven as a notebook drives it."""

import sys

import pytest
from jupyter_client import KernelManager

SET_UP = """
import asyncio, contextlib, midturn
from midturn.testing import Script, call

async def slow() -> str:
    print("working", flush=True)
    while True:  # ipykernel acts on an interrupt only when something wakes its loop.
        await asyncio.sleep(0.01)

stack = contextlib.AsyncExitStack()
config = midturn.AgentConfig(Script("One.", call("slow"), "Three."), tools=[slow])
agent = await stack.enter_async_context(midturn.aio.open_agent(config))
handle = agent.send("Go")
"""


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel()
    client = kernel.client()

    def run(code):
        """What the cell prints, or its error's name. A tool that says so is interrupted."""
        printed = []

        def on_output(message):
            printed.append(text := message["content"].get("text", ""))
            if "working" in text:
                kernel.interrupt_kernel()

        reply = client.execute_interactive(
            code, output_hook=on_output, timeout=120, stop_on_error=False
        )
        return reply["content"].get("ename") or "".join(printed).strip()

    try:
        client.start_channels()
        client.wait_for_ready(120)
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_an_agent_lives_across_cells_and_an_interrupt_cancels_only_the_turn(run_cell):
    assert run_cell(SET_UP) == ""
    assert run_cell("print((await handle.result()).text)") == "One."
    assert run_cell("await agent.run('Work')") in ("CancelledError", "KeyboardInterrupt")
    assert run_cell("print(agent.messages[-1].results[0].status)") == "interrupted"
    assert run_cell("handle = agent.send('Again')") == ""
    assert run_cell("await stack.aclose(); print((await handle.result()).text)") == "Three."
