"""Running one case's turn, and judging every request that can follow it."""

import contextlib
import inspect
import itertools
import typing

import midturn
from midturn.providers import Reply, Request
from tests.providers.acceptance.network import Network, Play, Received

EFFORTS = ("low", "none")
SYSTEM = "Be brief."
AGAIN = "Go on."


class Handover:
    """Gives the first `steps` requests to one provider, and the rest to another."""

    def __init__(self, first, steps, second):
        self._providers = itertools.chain([first] * steps, itertools.repeat(second))

    async def respond(self, request, reply):
        await next(self._providers).respond(request, reply)


def tool_taking(name, parameters, result):
    async def run(**_):
        return result

    kind = inspect.Parameter.KEYWORD_ONLY
    run.__signature__ = inspect.Signature(
        [inspect.Parameter(each, kind, default=None, annotation=typing.Any) for each in parameters]
    )
    return midturn.tool(run, name=name)


def words_in(value, key=None):
    """All the prose in a request, run together without its spaces."""
    if isinstance(value, dict):
        return "".join([words_in(each, key) for key, each in value.items()])
    if isinstance(value, list):
        return "".join([words_in(each) for each in value])
    return "".join(value.split()) if key in ("text", "content") and value else ""


class Trial:
    def __init__(self, case):
        self.case = case
        self.network = Network()
        self.providers = {host: self.network.provider(host) for host in case.onward}
        self._histories = set()
        self._judged = set()
        self._faults = {}

    async def prepare(self):
        """Give the agent the tools that the streams call, so that the calls really run."""
        parameters = {"tide": {"port": None}}
        for stream in self.case.streams:
            self.network.reset([Play(stream)])
            reply = Reply("", emit=id, wait_to_retry=None, estimate_input=int, used_call_ids=())
            with contextlib.suppress(midturn.ModelError):
                request = Request([midturn.UserMessage("Go.")])
                await self.providers[self.case.host].respond(request, reply)
            for call in reply.message().calls:
                parameters.setdefault(call.name, {}).update(call.arguments)
        self._tools = [tool_taking(*each, self.case.tool_result) for each in parameters.items()]
        self._usual = self.config(self.providers[self.case.host], EFFORTS[0])
        return self

    def config(self, provider, effort):
        settings = {"reasoning": effort}
        return midturn.AgentConfig(provider, system=SYSTEM, tools=self._tools, settings=settings)

    @contextlib.asynccontextmanager
    async def turn(self, situation, config=None):
        """Yield an agent to script the network for. Leaving runs the turn and what may follow.

        Only a history that is new in this trial is followed further.
        """
        network = self.network
        async with midturn.open_agent(config or self._usual, messages=self.case.messages) as agent:
            yield agent
            with contextlib.suppress(midturn.AbortError):
                await agent.run(self.case.prompt)
            network.plays.clear()
            if (stored := midturn.dumps(agent.messages)) not in self._histories:
                self._histories.add(stored)
                onward = self.go_onward(midturn.loads(stored), situation)
                for _ in range(2):
                    assert (await agent.run(AGAIN)).text == "All done.", situation
                if config is None:
                    again = network.received[-2]
                    changed = onward[self.case.host, EFFORTS[0]] != again.content
                    self._note("is_the_same_after_loads", changed, again, situation)
        for request in network.received:
            self._judge(request, situation)
        for earlier, later in itertools.pairwise(network.received):
            if earlier.host == later.host:
                self._note("only_appends", earlier.rewritten_by(later), later, situation)

    def conclude(self):
        """Fail with the first request to show each fault on each host."""
        assert not self._faults, "\n\n".join(self._faults.values())

    def go_onward(self, history, situation):
        """Encode the next request for each host, at a fraction of the cost of running an agent.

        Sending less is the easy way to be valid, so the model's words must all be there.
        """
        parts = [part for each in history if each.role == "assistant" for part in each.parts]
        texts = [words_in(part.text, "text") for part in parts if type(part) is midturn.Text]
        messages, specs = [*history, midturn.UserMessage(AGAIN)], tuple(t.spec for t in self._tools)
        encoded = {}
        for effort in EFFORTS:
            request = Request(messages, SYSTEM, specs, midturn.Settings(reasoning=effort))
            for host, provider in self.providers.items():
                encoded[host, effort] = content = provider.encode(request)
                received = Received.after(self.network.served, host, content)
                where = f"{situation}, then with reasoning {effort}"
                self._judge(received, where)
                words = words_in(received.sent.body)
                self._note("keeps_the_text", [t for t in texts if t not in words], received, where)
        return encoded

    def _judge(self, request, situation):
        if request not in self._judged:
            self._judged.add(request)
            for rule, found in request.faults().items():
                self._note(rule, found, request, situation)

    def _note(self, rule, found, request, situation):
        if found:
            host = request.host
            self._faults.setdefault(
                (rule, host),
                f"{rule}: {host.model} over {host.api}, {situation}\n"
                f"{found}\n{request.content.decode()}",
            )
