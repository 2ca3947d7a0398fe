"""The validators accept what real servers accepted, and every rule can fail."""

import json
import re

import pytest

from tests.providers.acceptance.breaches import BREACHES, Breach, sent
from tests.providers.acceptance.rules.book import Sent
from tests.providers.acceptance.validate import BOOKS, faults
from tests.providers.recordings import WIRE

ACCEPTED = sorted(WIRE.glob("requests/*/*.json"))
REJECTED = {
    "responses_400_orphan_reasoning": "reasoning_with_an_id_keeps_its_following_item",
    "responses_deepseek_400_interleaved_calls": "deepseek_takes_nothing_between_unanswered_calls",
}


@pytest.mark.parametrize("api", BOOKS)
def test_the_request_that_breaches_are_planted_in_has_no_fault(api):
    assert faults(api, sent(api, Breach("", {}))) == {}


@pytest.mark.parametrize("api", BOOKS)
def test_every_rule_has_a_planted_breach(api):
    assert {breach.rule for breach in BREACHES[api]} == {*BOOKS[api].rules, "sdk_types"}


@pytest.mark.parametrize(
    ("api", "breach"),
    [(api, breach) for api in BOOKS for breach in BREACHES[api]],
    ids=lambda value: getattr(value, "rule", value),
)
def test_a_planted_breach_is_found_by_its_rule(api, breach):
    assert breach.rule in faults(api, sent(api, breach))


@pytest.mark.parametrize("path", ACCEPTED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_request_that_a_real_server_accepted_breaks_no_rule(path):
    recorded = json.loads(path.read_bytes())
    body, vendor = recorded["body"], recorded["host"].split(".")[-2]
    model = body.get("model") or re.search("models/(.*):", recorded["path"])[1]
    assert BOOKS[path.parent.name].breaches(Sent(body, model, vendor)) == {}


@pytest.mark.skipif(not WIRE.exists(), reason="The recordings are not beside the checkout.")
@pytest.mark.parametrize(("name", "rule"), REJECTED.items())
def test_a_history_that_a_real_server_rejected_breaks_the_rule_that_it_named(name, rule):
    body = json.loads((WIRE / "errors" / f"{name}.json").read_bytes())["request"]
    vendor = "deepseek" if "deepseek" in name else "openai"
    assert list(BOOKS["responses"].breaches(Sent(body, body["model"], vendor))) == [rule]
