"""What takes another process: the command line, a tool's subprocess, and an MCP server."""

import statistics
import sys
from functools import partial

import trio

import midturn
from benchmarks.own.figures import Figure, is_chosen
from benchmarks.own.growth import Case, Stopwatch
from benchmarks.plan import Plan, expect
from benchmarks.width.features import results_of
from benchmarks.width.inputs import prose
from midturn.testing import Script, call


async def command(*words: str) -> str:
    done = await trio.run_process([sys.executable, "-m", "midturn", *words], capture_stdout=True)
    return done.stdout.decode()


def asking(url: str, plan: Plan) -> list[str]:
    return ["chat", "--base-url", url, "--system", "", plan.prompt]


async def starts(url: str, rounds: int, texts: list[str]) -> list[Figure]:
    plan, figures = Plan(), []
    for name, words, wanted in [
        ("Command line: `--version`", ["--version"], "midturn "),
        (
            "Command line: start, and one answer",
            asking(url, plan),
            "".join(plan.answer([plan.prompt])),
        ),
    ]:
        if is_chosen(name, texts):
            samples = []
            for _ in range(rounds):
                stopwatch = Stopwatch()
                with stopwatch:
                    output = await command(*words)
                expect("output", output[: len(wanted)], wanted)
                samples.append(stopwatch.seconds * 1000)
            figures.append(Figure(name, "ms of CPU", statistics.median(samples)))
    return figures


async def long_answer(url: str, size: int, stopwatch: Stopwatch) -> None:
    plan = Plan(size)
    with stopwatch:
        output = await command(*asking(url, plan))
    expect("output", output.strip(), "".join(plan.answer([plan.prompt])))


async def process_output(size: int, stopwatch: Stopwatch) -> None:
    async def count(context: midturn.ToolContext) -> str:
        done = await context.run_process(["seq", str(size)])
        return done.stdout.split()[-1].decode()

    config = midturn.AgentConfig(Script(call("count"), "Done."), tools=[count])
    with stopwatch:
        result = await midturn.generate(config, "Count.")
    expect("last line", results_of(result), [str(size)])


async def time_echoes(texts: list[str], stopwatch: Stopwatch) -> None:
    """The server is still running when the watch stops, so its CPU is left out."""
    script = Script("Ready.", [call("echo", text=text) for text in texts], "Done.")
    server = midturn.mcp.stdio([sys.executable, "-m", "benchmarks.width.echo_server"])
    config = midturn.AgentConfig(script, toolsets=[server], max_result_chars=10**8)
    async with midturn.open_agent(config) as agent:
        await agent.run("Connect.")
        with stopwatch:
            result = await agent.run("Echo.")
    expect("results", results_of(result), texts)


async def mcp_calls(size: int, stopwatch: Stopwatch) -> None:
    await time_echoes([f"{number}{prose(50)}" for number in range(size)], stopwatch)


async def mcp_long_text(size: int, stopwatch: Stopwatch) -> None:
    await time_echoes([prose(1000 * size)], stopwatch)


def cases(url: str) -> list[Case]:
    return [
        Case(
            "Command line: a long answer, with the start",
            "delta",
            100_000,
            partial(long_answer, url),
        ),
        Case("A subprocess's output", "line", 1_000_000, process_output),
        Case("MCP: calls in one batch", "call", 1000, mcp_calls),
        Case("MCP: a long argument and result", "1,000 characters", 1000, mcp_long_text),
    ]
