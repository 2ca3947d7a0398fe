"""The state machine for sessions: the engine's rules, and all that can befall a server."""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from midturn.verify.machines import PACES, Machine, draw, draw_while
from midturn.verify.pilot import TIMEOUT_SECONDS
from midturn.verify.replay import Recipe
from midturn.verify.sessions.process import GRACE_SECONDS
from midturn.verify.sessions.world import LONG_SECONDS
from midturn.verify.steps import Step

_TURNS = None, None, 0, 0, 1, 2
_KEYS = "", "", "no key"
_OPTIONS = *_KEYS, "clear"
_BATCHES = (
    *("call stop", "call stop stop", "call swallow stop", "call ignore fatal stop"),
    *("call idempotent", "call idempotent stop", "call ignore idempotent"),
)
_SPECIAL_BATCHES = (
    *("call guarded", "call guarded stop", "call stop alone guarded", "call alone idempotent"),
    *("call delegate", "call delegate guarded"),
)
_STAGES = st.fixed_dictionaries(
    {"sessions": st.just(True)},
    optional={
        "toolset": st.just(True),
        "compaction": st.sampled_from(["before", "after", "both"]),
        "max_steps": st.sampled_from([100, 2]),
        "max_calls": st.just(2),
        "max_parallel_calls": st.sampled_from([2, 1]),
    },
)

# Rules drawn one by one seldom bring work, a command and a fault together, so a scene does.
_WORK = (
    *([("model", cue)] for cue in ("text", "text", "usage", "retry", "empty", "finish")),
    *([("model", cue)] for cue in (*_BATCHES, *_SPECIAL_BATCHES)),
    [("model", "go deaf"), ("model", "text")],
    [("model", "call stop"), ("call", "finish"), ("model", "text")],
    [("model", "call stop stop"), ("call", "finish")],
    [("model", "call ignore stop"), ("call", "fatal", 1)],
    [("model", "call delegate"), ("model", "call stop"), ("call", "finish")],
    [("model", "call delegate"), ("model", "call guarded")],
    [("model", "text"), ("send",), ("send",)],
)
_COMMANDS = (
    *[("cancel",), ("cancel", 0), ("stop",), ("steer",), ("steer", "now"), ("clear",)],
    *[("approve",), ("deny",), ("cancel_call",), ("call", "finish"), ("repeat",)],
    *[("read", "snapshot"), ("wait",), ("wait",)],
)
_FAULTS = (
    *[("crash",), ("crash",), ("crash_at_commit", "before"), ("crash_at_commit", "after")],
    *[("restart",), ("restart", "with grace"), ("lose_lease",), ("freeze",), ("lose_answer",)],
    *[("disk", "slow"), ("disk", "full"), ("disk", "unsure")],
)


def _scene(name: str, *parts: Sequence[tuple[Any, ...]]) -> Any:
    """A rule that gives the model some work, and then takes a step from each of `parts`."""

    def play(self: Machine, work: list[tuple[Any, ...]], moves: Any) -> None:
        for _ in range(3):
            if not self.world.has("model"):  # type: ignore[union-attr]
                self.take(Step(*self.world.towards("model", ("text",))))
        for step, *arguments in work:
            self.take(Step(step, tuple(arguments)))
        for (step, *arguments), pace in moves:
            self.take(Step(step, tuple(arguments), *pace))

    play.__name__ = name
    moves = st.tuples(*(st.tuples(st.sampled_from(part), PACES) for part in parts))
    return rule(work=st.sampled_from(_WORK), moves=moves)(play)


class SessionMachine(Machine):
    @initialize(stage=_STAGES)
    def begin(self, stage: dict[str, Any]) -> None:
        self.start(Recipe(self.steps, stage=stage))

    send = draw("send", "send", ["plain", "plain", "typed"])
    steer = draw("steer", "steer", ["plain", "now", "keep queue"])
    stop = draw("stop", "stop", _TURNS, _OPTIONS)
    cancel = draw("cancel", "cancel", _TURNS, _OPTIONS)
    clear = draw("clear", "clear", _KEYS)
    compact = draw("compact", "compact")
    approve = draw("approve", "approve", [0, 0, 1, 2], _KEYS)
    deny = draw("deny", "deny", range(2), _KEYS)
    cancel_call = draw("cancel_call", "cancel_call", range(3), _KEYS)

    text = draw("text", "model", ["text", "text", "text", "think", "blank", "half call"])
    stall = draw("stall", "model", ["usage", "usage", "retry", "retry", "go deaf"])
    ask = draw("ask", "model", _BATCHES)
    ask_specially = draw("ask_specially", "model", _SPECIAL_BATCHES)
    answer = draw("answer", "model", [*["finish"] * 3, "empty", "empty", "length", "pause", "fail"])
    finish_call = draw("finish_call", "call", ["finish"], range(3))
    end_call = draw("end_call", "call", ["progress", "raise", "fatal", "fatal"], range(3))
    end_set_up = draw_while("set_up", "end_set_up", ["finish", "raise", "go deaf"])
    end_compaction = draw_while("compaction", "end_compaction", ["raise", "invalid", "go deaf"])

    crash = draw("crash", "crash", ["recover", "recover", "recover", "wait to be used"])
    crash_again = draw("crash_again", "crash")
    crash_at_commit = draw("crash_at_commit", "crash_at_commit", ["before", "after"])
    restart = draw("restart", "restart", ["normally", "by error", "by cancel", *["with grace"] * 3])
    lose_lease = draw("lose_lease", "lose_lease")
    freeze = draw("freeze", "freeze")
    thaw = precondition(lambda machine: machine.world.can_thaw())(draw("thaw", "thaw"))
    disk = draw("disk", "disk", ["slow", "slow", "slow", "fast", "full", "unsure", "down"])
    store = precondition(lambda machine: machine.world.is_storing())(draw("store", "store"))
    pass_time = draw("pass_time", "pass_time", [1, TIMEOUT_SECONDS, GRACE_SECONDS, LONG_SECONDS])

    command_then_fault = _scene("command_then_fault", _COMMANDS, _FAULTS)
    fault_then_command = _scene("fault_then_command", _FAULTS, _COMMANDS)
    command_amid_faults = _scene("command_amid_faults", _FAULTS, _COMMANDS, _FAULTS, _COMMANDS)

    read = draw("read", "read", ["start", "middle", "near the end", "end", "again", "again"])
    snapshot = draw("snapshot", "read", ["snapshot"])
    detach = draw("detach", "detach")
    lose_answer = draw("lose_answer", "lose_answer")
    repeat = draw("repeat", "repeat", [0, 0, 0, 1, 2, 3])
    reuse_id = draw("reuse_id", "reuse_id")
    neighbour = draw("neighbour", "neighbour")
    intrude = draw("intrude", "intrude")
