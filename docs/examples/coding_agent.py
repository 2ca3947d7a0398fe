"""A coding agent. Each command waits for approval, and a cancel kills the one that is running."""

import os
import tempfile

import trio

import midturn
from midturn import events
from midturn.testing import Script, call


@midturn.tool(approval=True, sequential=True)
async def shell(command: str, context: midturn.ToolContext) -> str:
    """Run a shell command in the project."""
    process = await context.run_process(["sh", "-c", command], cwd=project)
    return (process.stdout + process.stderr).decode(errors="replace").strip()


model = Script(
    call("shell", command="echo 'echo $$; exec sleep 600' > test.sh; ls"),
    call("shell", command="rm *.sh"),
    call("shell", command="exec sh test.sh"),
    "The tests hung, and you stopped them.",
)


async def main() -> None:
    async with midturn.open_agent(midturn.AgentConfig(model, tools=[shell])) as agent:
        async for event in agent.send("Write a test and run it.").events():
            match event:
                case events.ToolWaiting(arguments={"command": command}):
                    print("$", command)
                    if command.startswith("rm"):  # Here you would ask the user.
                        agent.deny(event.call_id, "Delete nothing.")
                    else:
                        agent.approve(event.call_id)
                case events.ToolProgress() if event.text.strip().isdigit():
                    pid = int(event.text)
                    agent.cancel()  # The user's Stop key.
                case events.ToolFinished():
                    print(" ", event.status)
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            print("The process is gone.")
        print((await agent.run("What happened?")).text)


with tempfile.TemporaryDirectory() as project:
    trio.run(main)
# Prints:
# $ echo 'echo $$; exec sleep 600' > test.sh; ls
#   ok
# $ rm *.sh
#   denied
# $ exec sh test.sh
#   interrupted
# The process is gone.
# The tests hung, and you stopped them.
