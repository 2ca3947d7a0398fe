"""From the chat's arguments to its agent."""

import argparse
import contextlib
import shlex
import sys
from pathlib import Path

import attrs

from midturn.cli import code, tools
from midturn.cli.loader import REFERENCE, load, looks_like_code
from midturn.cli.text import warn
from midturn.core.errors import ConfigError
from midturn.loop.config import AgentConfig, resolve_model
from midturn.providers.vendors import VENDORS
from midturn.tools.toolsets import Toolset


def split_words(words: list[str]) -> tuple[str | None, str | None]:
    """Return MODULE:CONFIG and PROMPT."""
    match words:
        case []:
            return None, None
        case [word]:
            if found := REFERENCE.fullmatch(word):
                if looks_like_code(found[1], found[2]):
                    return word, None
                warn(f"{word} is taken as a prompt, since there is no {found[1]}.py here.")
            return None, word
        case [reference, prompt] if REFERENCE.fullmatch(reference):
            return reference, prompt
        case _:
            raise ConfigError("Give MODULE:CONFIG, a PROMPT or both. Put a prompt in quotes.")


def make_config(reference: str | None, arguments: argparse.Namespace) -> AgentConfig:
    """The user's config or ours, changed by each option that was given."""
    if reference is not None:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout is for the answer.
            config = load(reference)
        if not isinstance(config, AgentConfig):
            raise ConfigError(f"{reference} must be an AgentConfig, not {type(config).__name__}.")
    else:
        config = AgentConfig(
            model_string(None, arguments.base_url),
            system=code.SYSTEM if arguments.tools else tools.SYSTEM,
            tools=() if arguments.tools or arguments.mcp else tools.TOOLS,
        )
    model = config.model
    if arguments.model is not None:
        model = model_string(arguments.model, arguments.base_url)
    if isinstance(model, str):
        model = resolve_model(model, arguments.base_url)
    elif arguments.base_url is not None:
        raise ConfigError(f"{reference} has its own provider, so --base-url needs --model too.")
    return attrs.evolve(
        config,
        model=model,
        system=config.system if arguments.system is None else arguments.system or None,
        tools=[*config.tools, *(code.Workspace(Path.cwd()).tools if arguments.tools else ())],
        toolsets=[*config.toolsets, *map(mcp_toolset, arguments.mcp)],
    )


def model_string(model: str | None, base_url: str | None) -> str:
    if base_url is None:
        return "local" if model is None else model
    if model is None:
        return "chat:default"  # A server with only one model takes any name.
    prefix, colon, _ = model.partition(":")
    return model if prefix == "local" or (colon and prefix in VENDORS) else f"chat:{model}"


def mcp_toolset(command: str) -> Toolset:
    from midturn import mcp

    if command.strip().lower().startswith(("http://", "https://")):
        return mcp.http(command.strip())
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"Cannot split the --mcp command: {error}.") from None
    if not argv:
        raise ConfigError("--mcp takes a command or a URL, and this one is blank.")
    return mcp.stdio(argv)
