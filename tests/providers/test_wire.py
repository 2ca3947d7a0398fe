"""The body that every API's encoder makes."""

import json

import pytest

from midturn.providers.wire import body_of


@pytest.mark.parametrize("options", [{}, {"model": "]}"}, {"input": "mine", "stop": []}])
@pytest.mark.parametrize(
    ("history", "items"),
    [([], []), ([b""], []), ([b"1"], [1]), ([b"", b"1,2", b"", b"3"], [1, 2, 3])],
)
def test_a_body_has_the_options_and_the_history(options, history, items):
    before = list(history)
    assert json.loads(body_of(options, "input", history)) == options | {"input": items}
    assert history == before
