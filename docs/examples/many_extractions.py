"""5,000 typed extractions, 50 at a time, each with its own time-out."""

import dataclasses
import json
import re
from collections import Counter

import trio
import trio.testing

import midturn
from midturn.providers import Request
from midturn.testing import Script


@dataclasses.dataclass
class Invoice:
    number: int
    cents: int


async def pretend_model(request: Request) -> str:
    """It takes a second, hangs on one invoice in 1,000, and rambles on one in 500."""
    number, cents = map(int, re.findall(r"\d+", request.messages[0].text)[:2])
    await trio.sleep(3600 if number % 1000 == 0 else 1)
    return "Hard to say." if number % 500 == 1 else json.dumps({"number": number, "cents": cents})


config = midturn.AgentConfig(Script(pretend_model))
documents = (f"Invoice {number} is for {number % 90 + 10} cents." for number in range(5000))
invoices: list[Invoice] = []
failures: Counter[str] = Counter()


async def work() -> None:
    for document in documents:  # The workers share one iterator, so their number is the cap.
        prompt = midturn.Instruct(document, output=Invoice)
        try:
            # The deadline counts from here, so waiting for a worker uses none of it.
            result = await midturn.generate(config, prompt, signal=midturn.Signal.timeout(30))
            invoices.append(result.value)
        except midturn.AbortError:
            failures["timed out"] += 1
        except (midturn.ParseError, midturn.ModelError) as error:
            failures[type(error).__name__] += 1


async def main() -> None:
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(work)
    print(len(invoices), "invoices, from", min(invoices, key=lambda invoice: invoice.number))
    for cause, count in failures.most_common():
        print(count, cause)


trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))  # Skips the waits.
# Prints:
# 4985 invoices, from Invoice(number=2, cents=12)
# 10 ParseError
# 5 timed out
