"""What midturn should do, given what the reference system was recorded doing."""

import copy
import re

# The reference's behaviour here is so different that only the invariants can be checked.
INCOMPARABLE = {
    "dead-head",
    "cancel-masks-failure",
    "raise-drops-steps",
    "listener-breaks-turn",
    "self-deadlock",
}
CHANGE_HISTORY = {"unanswered-call", "result-lost", "thinking-only-message"}


def steps_of(record):
    return [step for send in record["sends"].values() for step in send["steps"]]


def is_comparable(record, stopped):
    holds_in_step = any(item[0] == "hold" for step in steps_of(record) for item in step)
    # The reference compacts after a stop, and midturn does not.
    compacts_after_stop = any(f"compact {id}" in after_steps(record, id) for id in stopped)
    return not (INCOMPARABLE & set(record["quirks"]) or holds_in_step or compacts_after_stop)


def after_steps(record, id):
    """The recorded events of a send, without those of a compaction before its turn."""
    events = [event for event in record["expect"]["events"] if event.split()[1] == id]
    return events[4:] if "before" in record["sends"][id] else events


def needs_turns(record):
    """Whether the recording depends on the reference running a batch's calls one at a time."""
    batches = [[item for item in step if item[0] == "call"] for step in steps_of(record)]
    fatal = any(len(batch) > 1 and ["fatal"] in call for batch in batches for call in batch)
    return fatal or bool({"serial-tools", "stop-lost"} & set(record["quirks"]))


def lost_stops(record):
    returns = record["expect"]["returns"] if "stop-lost" in record["quirks"] else []
    return {index for index, value in enumerate(returns) if value is False}


def without_calls(message):
    kept = message and re.sub(r" call:\S+", "", message)
    return None if kept == "assistant" else kept


def expected(record):
    expect = copy.deepcopy(record["expect"])
    partials = {outcome.get("partial") for outcome in expect["outcomes"].values()}

    def repaired(messages):
        mended = []
        for message, following in zip(messages, [*messages[1:], ""], strict=False):
            if message in partials:
                mended += [without_calls(message)] * (" text:" in message)
                continue
            mended.append(message)
            calls = re.findall(r" call:(\S+)", message)
            if calls and not following.startswith("tool "):
                returned = {id: id.upper() for id in calls if expect["tools"].get(id) == "returned"}
                mended.append(
                    " ".join(["tool", *(f"{id}={returned.get(id, 'error')}" for id in calls)])
                )
        return mended

    if CHANGE_HISTORY & set(record["quirks"]):
        expect["history"] = repaired(expect["history"])
        expect["requests"] = [repaired(request) for request in expect["requests"]]
        for outcome in expect["outcomes"].values():
            if "messages" in outcome:
                outcome["messages"] = repaired(outcome["messages"])
    for outcome in expect["outcomes"].values():
        outcome.pop("calls", None)
    if "cancel-ignored" in record["quirks"]:
        heed_cancels(record, expect)
    return expect


def heed_cancels(record, expect):
    """A cancel during the compaction after a turn cancels that turn."""
    for id, outcome in expect["outcomes"].items():
        if outcome["kind"] != "ok" or f"compact-failed {id}" not in after_steps(record, id):
            continue
        targets = ["cancel", id], ["abort", record["sends"][id].get("signal")]
        group = [*record["ops"], []][outcome["at"]]
        if reasons := [op[2] for op in group if op[:2] in targets]:
            del outcome["value"]
            outcome |= {"kind": "abort", "reason": reasons[0], "partial": None, "turn": "cancelled"}
            expect["events"][expect["events"].index(f"end {id} complete")] = f"end {id} cancelled"


def comparable(record, happened, expect):
    """Leave out of a description what the recording does not state or cannot match."""
    view = copy.deepcopy(happened)
    for id, outcome in view["outcomes"].items():
        view["outcomes"][id] = {key: outcome.get(key) for key in expect["outcomes"][id]}
        if "partial" in view["outcomes"][id]:
            view["outcomes"][id]["partial"] = without_calls(outcome.get("partial"))
    if CHANGE_HISTORY & set(record["quirks"]):
        for messages in view["history"], *view["requests"]:
            messages[:] = [re.sub(r"^user sum\d+$", "user sum", message) for message in messages]
    return view
