"""`midturn chat`: its options, its agent, and the choice between one answer and a conversation."""

import argparse
import os
from typing import Any

import trio

from midturn.cli.answer import answer
from midturn.cli.stdin import read_prompt
from midturn.cli.tools import EXAMPLES, SYSTEM, TOOLS
from midturn.core.errors import ConfigError
from midturn.local import LocalModel
from midturn.loop.config import AgentConfig, resolve_model
from midturn.providers.vendors import VENDORS


def add_to(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "chat",
        help="talk to a model, and interrupt it",
        description="At a terminal, chat with a model and interrupt it. "
        "With a prompt or piped input, print one answer and exit.",
    )
    parser.add_argument("prompt", nargs="?", metavar="PROMPT", help="piped input is added to it")
    parser.add_argument(
        "--model",
        metavar="M",
        help="local (the default: a tiny model for trying things out), local:PATH.gguf, "
        f"or PREFIX:NAME with one of {', '.join(VENDORS)}",
    )
    parser.add_argument(
        "--base-url", metavar="U", help="a Chat Completions server; M then needs no prefix"
    )
    parser.add_argument("--system", metavar="S", default=SYSTEM, help="the system prompt")
    parser.add_argument(
        "--stdin", action="store_true", help="wait for piped input however late it begins"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    model = model_string(arguments.model, arguments.base_url)
    provider = resolve_model(model, arguments.base_url)
    config = AgentConfig(provider, system=arguments.system or None, tools=TOOLS)

    if arguments.prompt is not None or arguments.stdin or not os.isatty(0):
        trio.run(answer, config, read_prompt(arguments.prompt, patient=arguments.stdin))
        return 0
    if not os.isatty(1):
        raise ConfigError("The chat needs a terminal. To redirect an answer, give a PROMPT.")

    # Imported here so that one answer does not wait for prompt_toolkit and asyncio to load.
    from midturn.cli.guest import run_on_asyncio
    from midturn.cli.terminal import converse

    async def start() -> int:
        if isinstance(provider, LocalModel):
            await provider.start()
        return await converse(config, banner(model))

    return run_on_asyncio(start)


def model_string(model: str | None, base_url: str | None) -> str:
    if base_url is None:
        return "local" if model is None else model
    if model is None:
        return "chat:default"  # A server with only one model takes any name.
    prefix, colon, _ = model.partition(":")
    return model if prefix == "local" or (colon and prefix in VENDORS) else f"chat:{model}"


def banner(model: str) -> str:
    if model == "local":
        model = "SmolLM2-360M, a tiny model for trying things out"
    examples = "".join(f"\n  {example}" for example in EXAMPLES)
    return f"midturn chat with {model}.\nTry these, and type or press Esc while it works:{examples}"
