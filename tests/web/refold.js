/** Folds the logs in a file, and compares with the turns that Python gave after each event. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Transcript } from "../../src/midturn/web/index.js";

let cursors = 0;
for (const { events, snapshots } of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  const live = new Transcript();
  for (const [index, event] of events.entries()) {
    const { turns, cursor } = snapshots[index];
    live.apply(event);
    assert.deepEqual(live.turns, turns, `after ${JSON.stringify(event)}`);
    const resumed = new Transcript(turns, cursor);
    for (const any of events) resumed.apply(any);
    assert.deepEqual(resumed.turns, snapshots.at(-1).turns, `from ${JSON.stringify(event)}`);
    cursors++;
  }
}
console.log(cursors);
