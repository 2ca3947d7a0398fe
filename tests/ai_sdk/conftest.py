import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import trio

HERE = Path(__file__).parent
PAGE = HERE.parent.parent / "docs/ai-sdk.md"


class JavaScriptError(Exception):
    pass


class Node:
    """`await node(code)` runs the body of an async function. Globals last from call to call."""

    def __init__(self, process):
        self._process = process

    async def __call__(self, code):
        print(json.dumps(code), file=self._process.stdin, flush=True)
        outcome = json.loads(await trio.to_thread.run_sync(self._process.stdout.readline))
        if "error" in outcome:
            raise JavaScriptError(outcome["error"])
        return outcome.get("value")

    async def open(self, url, id=None):
        """Load the page: set `chat`, `cancel` and `decide`, and return the session's id."""
        options = json.dumps({"url": url, "headers": {"authorization": "Bearer ada"}, "id": id})
        return await self(f"Object.assign(globalThis, await openChat({options})); return chat.id")

    async def sees(self, text):
        """Wait until the chat's messages hold this text."""
        found = f"JSON.stringify(chat.messages).includes({json.dumps(text)})"
        await self(f"await until(chat, () => {found})")

    async def messages(self):
        """The chat's messages, once the AI SDK has found them valid."""
        code = "await ai.validateUIMessages({messages: chat.messages}); return chat.messages"
        return await self(code)


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """Node, with the pinned packages and the two files that the docs give."""
    folder = tmp_path_factory.mktemp("ai-sdk")
    for name in ("package.json", "package-lock.json", "driver.js"):
        shutil.copy(HERE / name, folder)
    blocks = dict(re.findall(r"(?ms)^```(jsx?)\n(.*?)^```", PAGE.read_text("utf-8")))
    (folder / "chat.js").write_text(blocks["js"], "utf-8")
    (folder / "conversation.jsx").write_text(blocks["jsx"], "utf-8")
    install = "npm ci --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error"
    subprocess.run(install.split(), cwd=folder, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(["node", "driver.js"], cwd=folder, **pipes) as process:
        yield Node(process)
