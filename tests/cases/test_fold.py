import json

from midturn.core.transcript import Transcript
from midturn.protocol.wire import (
    Snapshot,
    decode_event,
    decode_snapshot,
    encode_event,
    encode_snapshot,
)
from tests.cases.shared import each_case, in_full, only_those_of


def wire_events(case):
    return [{"seq": seq, **in_full(event)} for seq, event in enumerate(case["events"], 1)]


def fold(transcript, events):
    for plain in events:
        if (event := decode_event(json.dumps(plain).encode())) is not None:
            transcript.apply(event)
    return encode_snapshot(Snapshot("s", transcript.cursor, transcript.turns))


@each_case("fold.json")
def test_the_fold_gives_these_turns_from_a_snapshot_at_any_cursor(case):
    events = wire_events(case)
    for count in range(len(events) + 1):
        snapshot = decode_snapshot(fold(Transcript(), events[:count]))
        turns = json.loads(fold(Transcript(snapshot.turns, snapshot.cursor), events))["turns"]
        assert only_those_of(case["turns"], turns) == case["turns"], f"after {count} events"


@each_case("fold.json")
def test_a_case_has_only_fields_that_a_server_sends(case):
    for plain in wire_events(case):
        if (event := decode_event(json.dumps(plain).encode())) is not None:
            assert only_those_of(plain, json.loads(encode_event(event, event.seq))) == plain
