"""The chat page's speed in Chromium, on a real server: `python -m benchmarks.page`.

It needs the `test` group and `chromium` on PATH, and exits with 1 if a target is missed.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import trio
from playwright.sync_api import Browser

from tests.cli.server import in_thread
from tests.web.agent import fill
from tests.web.chat import Chat
from tests.web.model import Model
from tests.web.rig import Server, open_chromium

TURNS = 2000
ROUNDS = 5
DELTAS_A_SECOND = 1000
SECONDS = 5
TARGET_MS = 1000


def open_all(browser: Browser, url: str) -> tuple[Chat, float, float]:
    """With an empty cache: the time until the newest turn is in sight, then until all are there."""
    chat = Chat(browser.new_page())
    chat.page.goto(url, wait_until="commit")
    newest = chat.has_in_sight(".prompt", -1, f"Question {TURNS}")
    clicked = chat.page.evaluate("document.getElementById('older').click(), performance.now()")
    earlier = chat.has_in_sight(".prompt", TURNS - 200, f"Question {TURNS - 199}") - clicked
    return chat, newest, earlier


def stream(chat: Chat, model: Model) -> bool:
    chat.page.keyboard.type("Go\n")
    reply = model.next().say("Begun")
    chat.has_in_sight(".prose p", -1, "Begun")
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    watched = chat.watch()
    words = [" word" if count % 80 else "\n\nWord" for count in range(DELTAS_A_SECOND * SECONDS)]
    reply.pour([*words, "\n\nEnd"], DELTAS_A_SECOND)
    chat.has_in_sight(".prose p", -1, "End")
    seen = watched()
    spent = {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}
    print(
        f"{DELTAS_A_SECOND:,} deltas a second for {SECONDS} s, below {TURNS:,} turns:\n"
        f"  {seen['renders']} renders in {seen['frames']} frames, "
        f"at most {seen['mostInAFrame']} in one (target: 1)\n"
        f"  {seen['finishedTouched']} changes to finished turns (target: 0)\n"
        f"  longest frame {seen['longestGapMs']:.0f} ms; "
        f"main thread {1000 * spent['TaskDuration'] / seen['frames']:.1f} ms a frame, "
        f"{1000 * spent['ScriptDuration'] / seen['frames']:.1f} of them in scripts"
    )
    return seen["mostInAFrame"] == 1 and not seen["finishedTouched"]


def measure(browser: Browser, url: str, model: Model) -> bool:
    rounds = []
    for _ in range(ROUNDS):
        for context in browser.contexts:
            context.close()
        chat, *times = open_all(browser, url)
        rounds.append(times)
    print(f"A session of {TURNS:,} turns in Chromium {browser.version}, {ROUNDS} rounds:")
    names = ["opens at its newest 200 turns", "shows all the earlier ones"]
    medians = []
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(times))
        print(
            f"  {name} in {medians[-1]:.0f} ms "
            f"({min(times):.0f} to {max(times):.0f}; target: {TARGET_MS})"
        )
    return stream(chat, model) and max(medians) < TARGET_MS


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder, in_thread(Model()) as model:
        server = Server(Path(folder), model.url)
        id = trio.run(fill, server.store, TURNS)
        try:
            server.start()
            with open_chromium() as browser:
                return measure(browser, f"{server.url}#token={server.token}&session={id}", model)
        finally:
            server.kill()


if __name__ == "__main__":
    sys.exit(not main())
