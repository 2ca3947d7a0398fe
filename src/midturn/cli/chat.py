"""`midturn chat`: its options, and the choice between one answer and a conversation."""

import argparse
import os
from pathlib import Path
from typing import Any

import trio

from midturn.cli.answer import answer
from midturn.cli.code import Workspace
from midturn.cli.options import add_model_options, make_config, model_string, split_words
from midturn.cli.stdin import read_prompt
from midturn.cli.tools import EXAMPLES
from midturn.core.errors import ConfigError
from midturn.local import LocalModel


def add_to(commands: "argparse._SubParsersAction[Any]") -> None:
    parser = commands.add_parser(
        "chat",
        usage="%(prog)s [MODULE:CONFIG] [PROMPT] [options]",
        help="talk to a model, and interrupt it",
        description="At a terminal, chat with a model and interrupt it. "
        "With a prompt or piped input, print one answer and exit.",
    )
    add = parser.add_argument
    add(
        "words",
        nargs="*",
        action="extend",
        default=[],
        metavar="MODULE:CONFIG, PROMPT",
        help="your own AgentConfig, such as my_agent:config; a prompt, which piped input follows",
    )
    add_model_options(parser)
    add("--stdin", action="store_true", help="wait for piped input however late it begins")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    reference, prompt = split_words(arguments.words)
    config = make_config(reference, arguments)

    if prompt is not None or arguments.stdin or not os.isatty(0):
        return trio.run(answer, config, read_prompt(prompt, patient=arguments.stdin))
    if not os.isatty(1):
        raise ConfigError("The chat needs a terminal. To redirect an answer, give a PROMPT.")

    # Imported here so that one answer does not wait for prompt_toolkit and asyncio to load.
    from midturn.cli.guest import run_on_asyncio
    from midturn.cli.terminal import converse

    previews = {"edit_file": Workspace(Path.cwd()).preview_edit} if arguments.tools else {}

    async def start() -> int:
        if isinstance(config.provider, LocalModel):
            await config.provider.start()
        return await converse(config, banner(reference, arguments), previews)

    return run_on_asyncio(start)


def banner(reference: str | None, arguments: argparse.Namespace) -> str:
    name = reference or model_string(arguments.model, arguments.base_url)
    if name == "local":
        name = "SmolLM2-360M, a tiny model for trying things out"
    if arguments.tools:
        advice = f"It can read {Path.cwd()}, and asks before each edit or command."
    elif reference or arguments.mcp:
        advice = "Type or press Esc while it works."
    else:
        advice = "\n  ".join(["Try these, and type or press Esc while it works:", *EXAMPLES])
    return f"midturn chat with {name}.\n{advice}"
