import pytest

from midturn import Reasoning, Text, Usage
from tests.providers.streams import DONE, Mock, answer, delta, event, finish, first_step, usage

HI = delta(content="Hi")


async def test_empty_choices_and_a_choice_with_no_delta_are_tolerated():
    stream = event(choices=[]), delta(content="Hel"), event(choices=[{"index": 0}]), answer("lo")
    assert (await first_step(*stream)).text == "Hello"


@pytest.mark.parametrize(
    "noise",
    [
        b": keep-alive\n\n",
        b"data: \n\n",
        b"data: ping\n\n",
        b"data: null\n\n",
        b'event: ping\ndata: {"model": 1}\n\n',
        b"retry: 100\nid: 4\n\n",
        event(choices=None, usage=None, error=None),
        event(choices=[{"index": 1, "delta": {"content": "another choice"}}]),
        event(choices=[{"delta": None, "finish_reason": ""}]),
        event(choices=[{"delta": {}, "message": {"content": "Hel"}}]),
        event(choices=[{"message": {"content": "Hel"}}]),
        delta(role="assistant", content=None, tool_calls=None, annotations=[{}]),
        delta(tool_calls=[{"index": 0, "id": "", "function": {"name": "", "arguments": ""}}]),
    ],
)
async def test_what_holds_no_output_changes_nothing(noise):
    assert (await first_step(delta(content="Hel"), noise, answer("lo"))).parts == (Text("Hello"),)


@pytest.mark.parametrize(
    "ending", [finish(), DONE, b"data:[DONE]", finish() + b'data: {"usage": {"prompt_t']
)
async def test_either_finish_signal_is_enough(ending):
    assert (await first_step(HI, ending)).text == "Hi"


async def test_text_may_follow_a_finish_reason():
    assert (await first_step(HI, finish(), answer("!"))).text == "Hi!"


async def test_a_gateway_may_send_the_whole_message_in_one_event():
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    assert (await first_step(event(choices=[choice]), DONE)).text == "Hi"


async def test_unicode_line_separators_do_not_end_an_event():
    raw = 'data: {"choices": [{"delta": {"content": "a\u2028b\u0085c"}}]}\r\n\r\n'.encode()
    assert (await first_step(raw, DONE)).text == "a\u2028b\u0085c"


async def test_a_surrogate_pair_split_between_chunks_is_joined_before_anyone_sees_it():
    mock = Mock([delta(content="a\ud83d"), delta(content="\ude00b"), answer("\ude00")])
    assert (await mock.generate()).text == "a😀b\ufffd"
    assert [e.text for e in mock.events if e.type == "text:delta"] == ["a", "😀b", "\ufffd"]


async def test_bad_utf8_and_infinite_numbers_do_not_lose_the_answer():
    logprobs = event(choices=[{"delta": {"content": "a"}, "logprobs": [float("-inf")]}])
    broken = delta(content="b?").replace(b"?", b"\xf0\x9f")
    assert (await first_step(logprobs, broken, DONE)).text == "ab\ufffd"


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm"},
        {"reasoning": "Hm"},
        {"reasoning": "Hm", "reasoning_content": "Hm"},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
        {"content": [{"type": "thinking", "thinking": "Hm"}]},
        {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}]},
    ],
)
async def test_reasoning_is_read_once_from_wherever_the_server_puts_it(fields):
    message = await first_step(
        delta(**fields), delta(content=[{"type": "text", "text": "Hi"}]), DONE
    )
    assert message.parts[:2] == (Reasoning("Hm"), Text("Hi"))


@pytest.mark.parametrize("reason", ["length", "model_length", "MAX_TOKENS"])
async def test_the_length_limit_keeps_the_text_and_is_no_error(reason):
    result = await Mock([HI, finish(reason), DONE]).generate()
    assert (result.text, result.stopped) == ("Hi", "length")


async def test_deltas_from_one_read_make_one_event_and_the_step_names_the_servers_model():
    mock = Mock([event(model="m-2031") + delta(content="a") + delta(content="b"), answer("c")])
    await mock.generate()
    assert [e.text for e in mock.events if e.type == "text:delta"] == ["ab", "c"]
    assert [e.model for e in mock.events if e.type == "step:completed"] == ["m-2031"]


COUNTS = {"prompt_tokens": 10, "completion_tokens": 5}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 3}}
CACHE = {"cache_read_input_tokens": 4, "cache_creation_input_tokens": 2}
REPORTS = {
    "plain": (usage(10, 5, prompt_tokens_details=None), Usage(10, 5)),
    "repeated": (usage(10, 1) + usage(10, 5), Usage(10, 5)),
    "then zeros": (usage(10, 5) + usage(0, 0), Usage(10, 5)),
    "after the end marker": (DONE + usage(10, 5), Usage(10, 5)),
    "in the choice": (event(choices=[{"usage": COUNTS}]), Usage(10, 5)),
    "groq": (event(x_groq={"usage": COUNTS}), Usage(10, 5)),
    "reasoning inside": (usage(10, 5, total_tokens=15, **THOUGHT), Usage(10, 5, 0, 0, 3)),
    "reasoning beside": (usage(10, 5, total_tokens=18, **THOUGHT), Usage(10, 8, 0, 0, 3)),
    "reasoning unnamed": (usage(10, 5, total_tokens=18), Usage(10, 8, 0, 0, 3)),
    "cached": (usage(10, 5, prompt_tokens_details={"cached_tokens": 4}), Usage(10, 5, 4)),
    "deepseek": (usage(10, 5, prompt_cache_hit_tokens=4), Usage(10, 5, 4)),
    "cache inside": (usage(10, 5, total_tokens=15, **CACHE), Usage(10, 5, 4, 2)),
    "cache beside": (usage(10, 5, total_tokens=21, **CACHE), Usage(16, 5, 4, 2)),
}


@pytest.mark.parametrize("name", REPORTS)
async def test_usage_is_normalised(name):
    report, expected = REPORTS[name]
    assert (await Mock([HI, finish(), report]).generate()).usage == expected


async def test_a_placeholder_of_zeros_does_not_make_a_request_look_free():
    spent = (await Mock([HI, finish(), usage(0, 0), DONE]).generate()).usage
    assert spent.estimated_input_tokens > 0
    assert spent.estimated_output_tokens > 0
