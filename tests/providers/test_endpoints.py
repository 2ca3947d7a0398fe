"""Model strings, addresses and keys. A mock transport stands in for every host."""

import logging
import traceback

import httpx
import pytest

import midturn
from midturn.providers import ChatCompletions
from midturn.providers.names import provider_for, split_model
from tests.providers.streams import URL, Mock, answer, event, refusal

KEY = "sk-secret-0123456789-abcdefghijklmnop"
OPENAI, GROQ = "https://api.openai.com/v1", "https://api.groq.com/openai/v1"
OTHER = "https://gateway.test/v1"


async def request_made(**options):
    mock = Mock(answer("Ok"))
    assert (await mock.generate(**options)).ok
    return mock.requests[0]


@pytest.mark.parametrize(
    ("string", "name", "url"),
    [
        ("chat:gpt-4o", "gpt-4o", OPENAI),
        ("ollama:qwen3:8b", "qwen3:8b", "http://localhost:11434/v1"),
        (" groq:openai/gpt-oss ", "openai/gpt-oss", GROQ),
    ],
)
def test_a_model_string_names_a_host_and_a_model(monkeypatch, string, name, url):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    assert (
        repr(provider_for(*split_model(string))) == f"ChatCompletions({name!r}, base_url={url!r})"
    )


@pytest.mark.parametrize(
    "string", ["", "gpt-4o", "chat:", "nope:x", KEY, f"https://u:{KEY}@a.test"]
)
def test_a_wrong_model_string_is_refused_with_the_right_forms(string):
    with pytest.raises(midturn.ConfigError, match=r"PREFIX:NAME.*ollama") as raised:
        midturn.AgentConfig(string)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize(("vendor", "variable"), [("chat", "OPENAI"), ("groq", "GROQ")])
def test_a_missing_key_names_its_variable(monkeypatch, vendor, variable):
    monkeypatch.setenv("XAI_API_KEY", KEY)
    with pytest.raises(midturn.ConfigError, match=f"Set {variable}_API_KEY"):
        ChatCompletions("m", vendor=vendor)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": " "}, "name is missing"),
        ({"base_url": "localhost:8000"}, "base URL"),
        ({"base_url": ""}, "base URL"),
        ({"base_url": KEY}, "base URL"),
        ({"base_url": "http://localhost:0"}, "base URL"),
        ({"base_url": f"http://u:{KEY}@localhost:99999"}, "base URL"),
        ({"base_url": "http://xn--/"}, "base URL"),
        ({"api_key": f"{KEY}\nx: y"}, "line break"),
        ({"api_key": KEY.encode()}, "takes a str"),
        ({"retries": -1}, "retries"),
        ({"stall_timeout": 0}, "stall_timeout"),
        ({"stall_timeout": None}, "stall_timeout"),
        ({"client": "httpx"}, "AsyncClient"),
        ({"vendor": "nope"}, "Use one of openai"),
    ],
    ids=range(14),
)
def test_a_bad_argument_is_named_and_shows_no_key(options, words):
    with pytest.raises(midturn.ConfigError, match=words) as raised:
        ChatCompletions(**{"model": "m", "base_url": URL, "api_key": KEY} | options)
    assert KEY not in "".join(traceback.format_exception(raised.value))


def test_a_bad_base_url_variable_matters_only_if_it_is_used(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "nonsense")
    assert URL in repr(ChatCompletions("m", base_url=URL))
    with pytest.raises(midturn.ConfigError, match="OPENAI_BASE_URL is not valid"):
        ChatCompletions("m")


@pytest.mark.parametrize(
    ("base_url", "url"),
    [
        (f"{URL}/", f"{URL}/chat/completions"),
        (f"{URL}/chat/completions", f"{URL}/chat/completions"),
        (f"{URL}?api-version=1", f"{URL}/chat/completions?api-version=1"),
        (f"{URL}/a%2Fb", f"{URL}/a%2Fb/chat/completions"),
        (httpx.URL("http://[::1]:1"), "http://[::1]:1/chat/completions"),
    ],
)
async def test_the_path_is_added_to_the_base_url(base_url, url):
    assert str((await request_made(base_url=base_url)).url) == url


@pytest.mark.parametrize(
    ("variables", "options", "authorization"),
    [
        ({}, {"base_url": None}, "Bearer openai"),
        ({}, {"base_url": "https://API.openai.com:443/v2"}, "Bearer openai"),
        ({}, {"base_url": "http://api.openai.com/v1"}, None),
        ({}, {"base_url": "https://api.openai.com:8443/v1"}, None),
        ({}, {"base_url": "https://api.openai.com.other.test/v1"}, None),
        ({}, {"base_url": OTHER}, None),
        ({}, {"base_url": URL}, None),
        ({}, {"base_url": None, "vendor": "ollama"}, None),
        ({}, {"base_url": OTHER, "api_key": " mine\n"}, "Bearer mine"),
        ({}, {"base_url": OPENAI, "api_key": ""}, None),
        ({}, {"base_url": "https://me:pw@gateway.test"}, "Basic bWU6cHc="),
        ({"GROQ_API_KEY": "groq"}, {"base_url": GROQ}, "Bearer groq"),
        ({"GROQ_API_KEY": "groq"}, {"base_url": OTHER, "vendor": "groq"}, None),
        ({"OPENAI_BASE_URL": OTHER}, {"base_url": None}, "Bearer openai"),
        ({"OPENAI_BASE_URL": OTHER}, {"base_url": OTHER + "/2"}, "Bearer openai"),
        ({"OPENAI_BASE_URL": OTHER}, {"base_url": URL}, None),
        ({"OPENAI_BASE_URL": GROQ}, {"base_url": None}, "Bearer openai"),
        ({"OPENAI_BASE_URL": GROQ, "GROQ_API_KEY": "groq"}, {"base_url": None}, "Bearer groq"),
        ({"GROQ_BASE_URL": OTHER}, {"base_url": None, "vendor": "groq"}, None),
    ],
    ids=str,
)
async def test_a_key_from_the_environment_goes_only_where_its_owner_sent_it(
    monkeypatch, variables, options, authorization
):
    for name, value in ({"OPENAI_API_KEY": "openai"} | variables).items():
        monkeypatch.setenv(name, value)
    assert (await request_made(**options)).headers.get("authorization") == authorization


@pytest.mark.parametrize(("api_key", "words"), [(None, "No API key was sent"), (KEY, "Check the")])
async def test_a_401_says_whether_a_key_was_sent(api_key, words):
    assert words in str((await Mock(refusal(401)).generate(api_key=api_key)).error)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": KEY},
        {"base_url": f"http://me:{KEY}@127.0.0.1:1"},
        {"base_url": f"http://{KEY}@127.0.0.1:1"},
        {"base_url": f"{URL}?key={KEY}"},
    ],
    ids=["api_key", "password", "user", "query"],
)
@pytest.mark.parametrize(
    "echo",
    [
        lambda: refusal(500, f"Bad key {KEY}"),
        lambda: refusal(500, "x" * 990 + KEY),
        lambda: event(error=f"Bad key {KEY}"),
        lambda: f"You sent {KEY}".encode(),
        lambda: httpx.ConnectError(f"No way with {KEY}"),
    ],
    ids=["status", "at the cut", "in the stream", "no stream", "network"],
)
async def test_a_key_that_comes_back_is_in_no_message_traceback_event_log_or_repr(
    autojump_clock, caplog, options, echo
):
    caplog.set_level(logging.DEBUG, "midturn")
    mock = Mock(echo(), echo())
    result = await mock.generate(retries=1, **options)
    model = mock.model(**options)
    shown = [result, result.turn, result.error.args, mock.events, midturn.AgentConfig(model)]
    text = repr(shown) + "".join(traceback.format_exception(result.error)) + caplog.text
    assert "[secret]" in text
    assert KEY[:9] not in text
