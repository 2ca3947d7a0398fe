import json
import os
from pathlib import Path

import pytest

from tests.scenarios import expectation
from tests.scenarios.player import Player

FOLDERS = [Path(__file__).parent, *map(Path, filter(None, [os.getenv("MIDTURN_SCENARIOS")]))]
RECORDS = [
    json.loads(line)
    for folder in FOLDERS
    for file in sorted(folder.glob("*.jsonl"))
    for line in file.read_text(encoding="utf-8").splitlines()
]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["name"])
async def test_a_recorded_scenario_keeps_the_invariants_and_matches(record):
    player = Player(record)
    happened = await player.play()
    if expectation.needs_turns(record):
        player = Player(record, take_turns=True, lost_stops=expectation.lost_stops(record))
        happened = await player.play()
    if expectation.is_comparable(record, player.stopped):
        expect = expectation.expected(record)
        assert expectation.comparable(record, happened, expect) == expectation.comparable(
            record, expect, expect
        )


def test_most_recordings_are_compared_even_if_every_send_were_stopped():
    compared = [record for record in RECORDS if expectation.is_comparable(record, record["sends"])]
    assert len(RECORDS) >= 309
    assert len(compared) > len(RECORDS) * 0.6
