"""Faults to plant in the real engine, each as an edit to one function's source.

`python -m tests.verify.faults` shrinks each one and prints the table in docs/verification.md.
"""

import contextlib
import inspect
import textwrap

import attrs

from midturn.agent.agent import Agent
from midturn.agent.dispatch import Dispatcher
from midturn.agent.handle import Handle
from midturn.agent.home import Home
from midturn.core.history import History
from midturn.core.queue import Queue
from midturn.core.transcript import _Draft
from midturn.loop import batch, compaction, step, turn
from midturn.loop.run import Run
from midturn.providers import Reply
from midturn.runtime.journal import Journal
from midturn.runtime.signal import Signal, Watch
from midturn.tools.call import Call
from midturn.tools.toolsets import Toolbox
from midturn.verify.explore import explore

SEED = 0
BUDGET = 2000


@attrs.frozen
class Fault:
    """`recorded` is the tag of the same fault in the recorded scenarios, if they show it."""

    what: str
    function: object
    old: str
    new: str
    recorded: str = ""

    @contextlib.contextmanager
    def planted(self):
        function = inspect.unwrap(self.function)
        source = textwrap.dedent(inspect.getsource(function))
        assert self.old in source, f"{function.__qualname__} no longer holds {self.old!r}"
        made = {}
        exec(source.replace(self.old, self.new, 1), function.__globals__, made)
        original, function.__code__ = function.__code__, made[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original


# fmt: off
FAULTS = [
    Fault("The newest queued send goes first",
          Queue.settle, "last=False", "last=True"),
    Fault("A send that was aborted beforehand takes the active place",
          Dispatcher.submit, "if run.signal.aborted:", "if False:", "dead-head"),
    Fault("A second cancel of a dropped send ends it again",
          Run.cancel, "        return False", "        self.emit(self.events[-1])\n        return False"),
    Fault("A callback's exception fails the turn",
          Journal._deliver, 'logger.exception("A callback failed on %s", event.type)', "raise",
          "listener-breaks-turn"),
    Fault("A tool that awaits its own agent hangs",
          Home.check_can_wait_for, "if not run.ended and", "if False and", "self-deadlock"),
    Fault("The calls of a batch run one at a time",
          batch.run_batch, "config.max_parallel_calls", "1", "serial-tools"),
    Fault("A call that never started stays pending in the transcript",
          _Draft._end, "in event.partial.calls", "in ()", "call-left-pending"),
    Fault("A fatal error in a tool is passed over",
          Call._failed, "self.fatal = fatal", "pass"),
    Fault("An agent left by an exception takes more sends",
          Dispatcher.close, "self._closed = True", "self._closed = not cancel"),
    Fault("A dropped send's message enters history",
          Queue._drop, "self._end(send)",
          "send.queued.message and send.journal.history.log.extend((send.queued.message,))\n"
          "    self._end(send)"),
    Fault("A turn cancelled after the commit line is called dropped",
          Run.last_event, "and not self.opened", "and not self.messages and not self.partial"),
    Fault("A compaction before a turn swallows its message",
          compaction.compact, "(*new, *kept)", "new"),
    Fault("A cut step commits its calls",
          History.apply, "partial.without_calls()", "partial", "unanswered-call"),
    Fault("Calls beyond the limit get no result",
          batch.run_batch, "surplus.finish()", "pass"),
    Fault("Results commit in the order they finished",
          History._answer, "[results[call.id] for call in asking.calls]", "results.values()"),
    Fault("A compaction's result is not checked",
          compaction.compact, "valid_history(", "tuple("),
    Fault("A provider's exception discards the turn's finished steps",
          turn.run_turn, "logger.exception(",
          "run.messages and run.journal.history.log.messages.__delitem__(slice(-len(run.messages), None)); logger.exception(",
          "raise-drops-steps"),
    Fault("History holds other result text than the event",
          Journal.emit, "self.history.apply(event)",
          "self.history.apply(__import__('attrs').evolve(event, text='') if event.type == 'tool:finished' else event)"),
    Fault("A result that comes after the cancel is thrown away",
          Call._returned, 'self._status = "ok"',
          'self._status = "interrupted" if self.signal.aborted else "ok"', "result-lost"),
    Fault("Partial text is not committed",
          Run.last_event, "self.reason, self.partial", "self.reason, None"),
    Fault("A cut step with no real text is committed",
          History.apply, " and partial.text.strip()", "", "thinking-only-message"),
    Fault("An interrupted call is shown as an error",
          Call._attempt, '"interrupted"', '"error"', "cancel-looks-like-error"),
    Fault("A stop in the same tick as the send is lost",
          Queue.stop, "is not self.active:", "is not self.active or not send.opened:", "stop-lost"),
    Fault("A stop cancels the request in flight",
          step.run_step, "reply = run.reply =", "run.retry_wait = until_stopped; reply = run.reply ="),
    Fault("A stop is not heeded between steps",
          Queue.stop, "send.stopping = True", "pass"),
    Fault("A stop does not end a wait to retry",
          Run._obey, "self.retry_wait.cancel()", "pass"),
    Fault("A turn stopped early skips its first request",
          step.run_step, "run.stopping and not run.owes_step", "run.stopping"),
    Fault("clear() counts the active send",
          Queue.clear, "len(dropped)", "len(dropped) + bool(self.active)"),
    Fault("clear() leaves the last send",
          Queue.clear, "    for send in dropped:",
          "    len(dropped) > 1 and self.waiting.update([dropped.popitem()])\n    for send in dropped:"),
    Fault("Cancelling a finished handle hits the active send",
          Handle.cancel, "self._run.cancel(reason)",
          "(self._run.ended and self._home._queue.active or self._run).cancel(reason)"),
    Fault("A stop is remembered for the next turn",
          Queue.settle, "self._start(self.active)",
          "self.active.stopping = send.stopping; self._start(self.active)"),
    Fault("Effects rely on the cancel scope alone",
          Run.gate, "await trio.lowlevel.checkpoint_if_cancelled()", "pass"),
    Fault("The check for a cancel comes before the journal's write",
          Run.gate, "await (self.journal", "await trio.lowlevel.checkpoint_if_cancelled(); return await (self.journal"),
    Fault("A delta that comes after the cancel is accepted",
          Run._obey, "self.reply.close()", "pass", "cancel-waits"),
    Fault("A cancel during the compaction after a turn is ignored",
          Run.last_event, "    if self.cancelling:",
          "    if self.cancelling and not (self.messages and self.events[-1].type == 'compaction:cancelled'):",
          "cancel-ignored"),
    Fault("A failure after the cancel hides the cancel",
          Run.last_event, "    if self.cancelling:", "    if self.cancelling and not self.failure:",
          "cancel-masks-failure"),
    Fault("The last reason wins",
          Run.cancel, "self.signal.abort(reason)",
          "self.signal.abort(reason); self.reason = reason or self.reason"),
    Fault("A shared signal reaches only its first send",
          Signal.abort, "in signal._followers or ()", "in list(signal._followers or ())[:1]"),
    Fault("An abort from another thread wakes nobody",
          Watch.notify, "self._token.run_sync_soon(self.notify)", "pass"),
    Fault("A time-out has no timer",
          Watch._ring, "self._signal.abort()", "pass"),
    Fault("steer() does not clear",
          Agent.steer, "self.clear()", "pass"),
    Fault("Callbacks run between the parts of steer()",
          Agent.steer, "with self._journal:", "if True:"),
    Fault("A cut step counts no tokens",
          step.run_step, "run.usage += usage", "run.usage += type(usage)() if run.cancelling else usage",
          "usage-lost"),
    Fault("Reports within one request are added up",
          Reply.report, "= usage, self.written", "= usage + (self._report or NO_USAGE), self.written"),
    Fault("A failed attempt's tokens are forgotten",
          Reply.fail, "self._earlier_attempts = self.usage", "pass"),
    Fault("A cancel settles the turn without waiting for its work",
          Run.cancel, "    return True",
          "        self.reply and self._queue.active is self and self._queue.settle(self)\n    return True"),
    Fault("A time-out's timer outlives its send",
          Watch.close, "self._alarm.cancel()", "pass"),
    Fault("Toolsets are never closed",
          Toolbox.close, "self._closing.set()", "return"),
    Fault("A denied call runs",
          Call.decide, "self._approved = approved", "self._approved = True"),
    Fault("An approval that comes after a cancel is accepted",
          Call.decide, " or self.signal.aborted", ""),
    Fault("A stop does not withdraw approvals",
          Run._obey, "self.withdraw_approvals()", "pass"),
    Fault("Leaving the agent does not withdraw approvals",
          Dispatcher.close, "run.withdraw_approvals()", "pass"),
    Fault("cancel_call only aborts the call's signal",
          Call.cancel, "self._scope.cancel()", "pass"),
    Fault("cancel_call cancels the whole turn",
          Call.cancel, "self._scope.cancel()", "self._host.cancel()"),
    Fault("A sequential call runs beside the next",
          batch._Places.__init__, " or self._groups[-1].sequential", ""),
    Fault("A time-out counts the wait for a place",
          Call._attempt, "await wait_for_place(self)",
          "self._scope.relative_deadline = self.tool.timeout or 1e9; await wait_for_place(self)"),
    Fault("A sub-agent's usage is not added",
          Dispatcher._on_end, "self._payer.usage += run.usage", "pass"),
    Fault("A sub-agent's approvals cannot be reached",
          Run.find_call, " or next(filter(None, found), None)", ""),
    Fault("A sub-agent's calls may share an id with its parent's",
          Run.adopt, "child.parent, child.approvals = self, self.approvals",
          "child.parent, child.approvals, child.used_call_ids = self, self.approvals, dict"),
    Fault("A sub-agent's approvals outlast a stop",
          Run.withdraw_approvals, "child.withdraw_approvals()", "pass"),
    Fault("A rewrite is applied before the commit line",
          turn._work, "    tools = await toolbox.open()",
          "    if run.rewrite: run.journal.history.log.messages.clear()\n    tools = await toolbox.open()"),
    Fault("A rewrite is not applied",
          turn._work, "run.open(rewritten)", "run.open()"),
    Fault("A rewrite's result is not checked",
          turn._work, "valid_history(", "tuple("),
]
# fmt: on


def main():
    print("| Planted fault | Caught as | Steps |\n|---|---|---|")
    for fault in FAULTS:
        with fault.planted():
            finding = explore(examples=BUDGET, seed=SEED).finding
        tag = f" (`{fault.recorded}`)" if fault.recorded else ""
        print(f"| {fault.what}{tag} | {finding.invariant} | {finding.length} |", flush=True)


if __name__ == "__main__":
    main()
