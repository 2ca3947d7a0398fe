"""What Stop does and what does not stop, in Chromium, on the chat page and in each example."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.chat import FRAMEWORKS

pytestmark = pytest.mark.browser


@pytest.fixture(params=["page", *FRAMEWORKS])
def chat(request, open_chat, apps):
    return open_chat(None if request.param == "page" else apps[request.param])


@pytest.fixture
def reply(chat, model):
    """The model's reply to a turn that is under way, and shown."""
    chat.send("Tell me a story.")
    reply = model.next().say("Once", " upon")
    chat.sees(0, "running", "Once upon")
    return reply


def test_stop_before_the_send_is_answered_ends_exactly_that_turn(chat, server):
    expect(chat.box).to_be_visible()
    expect(chat.stop).to_be_hidden()
    release, cancels = chat.hold("/send"), chat.record("/cancel")
    chat.send("Tell me a story.")
    chat.stop.click()
    expect(chat.stop).to_be_disabled()
    assert not cancels
    release()
    chat.sees(0, re.compile("cancelled|dropped"))
    expect(chat.stop).to_be_hidden()
    (turn,) = server.turns()
    assert turn["status"] in ("cancelled", "dropped")
    assert cancels == [{"turn_id": turn["id"]}]


def test_stop_closes_the_models_socket_and_the_next_message_works(chat, reply, model):
    assert reply.is_open()
    chat.stop.click()
    reply.wait_closed()
    chat.sees(0, "cancelled", "Once upon")
    expect(chat.stop).to_be_hidden()
    chat.send("Go on.")
    again = model.next()
    assert "Once upon" in str(again.messages)
    again.end("a time.")
    chat.sees(1, "completed", "a time.")


def test_a_cancel_that_fails_is_shown_and_can_be_tried_again(chat, reply):
    chat.page.route("**/cancel", lambda route: route.abort(), times=1)
    chat.stop.click()
    expect(chat.alert).to_contain_text("Try again.")
    reply.say(" a time")
    chat.sees(0, "running", "Once upon a time")
    chat.stop.click()
    chat.sees(0, "cancelled")
    reply.wait_closed()
    expect(chat.alert).to_be_hidden()


def test_a_reload_resumes_with_no_doubled_text(chat, reply):
    chat.page.reload()
    reply.say(" a")
    chat.sees(0, "running", "Once upon a")
    expect(chat.stop).to_be_visible()
    reply.end(" time.")
    chat.sees(0, "completed", "Once upon a time.")
    expect(chat.turns).to_have_count(1)


def test_a_second_tab_stops_the_turn_of_the_first(chat, reply, open_chat):
    second = open_chat(chat.page.url)
    second.sees(0, "running", "Once upon")
    second.stop.click()
    for tab in chat, second:
        tab.sees(0, "cancelled", "Once upon")
    reply.wait_closed()


def test_closing_the_tab_does_not_cancel(chat, reply, open_chat):
    url = chat.page.url
    chat.page.close(run_before_unload=True)
    later = open_chat(url)
    later.sees(0, "running", "Once upon")
    reply.end(" a time.")
    later.sees(0, "completed", "Once upon a time.")


def test_a_turn_goes_on_when_the_server_is_killed_and_restarted(chat, reply, server, model):
    server.kill()
    expect(chat.reconnecting).to_be_visible()
    chat.sees(0, "running", "Once upon")
    chat.send("Sent while it was away.")
    server.start()
    again = model.next().say("Long ago")
    chat.sees(0, "running", "Long ago")
    expect(chat.reconnecting).to_be_hidden()
    chat.stop.click()
    chat.sees(0, "cancelled", "Long ago")
    again.wait_closed()
    model.next().end("It came.")
    chat.sees(1, "completed", "It came.")
    assert len(server.turns()) == 2


def test_a_send_that_fails_hands_its_text_back(chat):
    refusal = {"error": {"code": "queue_full", "message": "The queue is full."}}
    chat.page.route("**/send", lambda route: route.fulfill(status=429, json=refusal))
    chat.send("Do not lose this.")
    expect(chat.alert).to_contain_text("The queue is full.")
    expect(chat.box).to_have_value("Do not lose this.")
    expect(chat.turns).to_have_count(0)
    expect(chat.stop).to_be_hidden()
