import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, Transcript } from "../../src/midturn/web/index.js";
import {
  inFull,
  onlyThoseOf,
  pass,
  readCases,
  Server,
  settle,
  track,
  useMockClock,
} from "./support.js";

useMockClock();

function fold(transcript, events) {
  for (const event of events) transcript.apply(event);
  return JSON.parse(JSON.stringify({ turns: transcript.turns, cursor: transcript.cursor }));
}

for (const { name, events: short, turns: expected } of readCases("fold.json").cases) {
  test(`fold: ${name}`, () => {
    const events = short.map((event, index) => ({ seq: index + 1, ...inFull(event) }));
    for (let count = 0; count <= events.length; count++) {
      const snapshot = fold(new Transcript(), events.slice(0, count));
      const { turns } = fold(new Transcript(snapshot.turns, snapshot.cursor), events);
      assert.deepEqual(onlyThoseOf(expected, turns), expected);
    }
  });
}

const CALLS = {
  cancel: (response) => response.cancel(),
  result: async (response, signal) => (await response.result({ signal })).status,
  async text(response, signal) {
    let text = "";
    for await (const piece of response.textStream({ signal })) text += piece;
    return text;
  },
};

for (const { name, state, steps } of readCases("lifecycle.json").cases) {
  test(`lifecycle: ${name}`, async () => {
    const server = new Server();
    const session = new Client({ fetch: server.fetch }).session("s");
    const sending = session.send("Hi");
    await server.answer("send", { turn_id: "t1", cursor: 0, state }, 202);
    const response = await sending;
    const calls = {};
    const controllers = {};
    const take = {
      leave: (name) => controllers[name].abort(),
      store: (events) => server.store(...events),
      answer: (answer) => server.answer("cancel", answer.body ?? answer, answer.status),
      break: () => server.breakStreams(),
      wait: pass,
      expect(expected) {
        const seen = {
          calls: Object.fromEntries(Object.entries(calls).map(([n, call]) => [n, call.outcome])),
          cancels: server.bodies("cancel"),
          streams: server.streams.size,
          opened: server.opened,
          cursor: session.cursor,
        };
        assert.deepEqual(onlyThoseOf(expected, seen), expected);
      },
    };
    for (const [verb, given] of steps.flatMap(Object.entries)) {
      if (verb in CALLS) {
        controllers[given] = new AbortController();
        calls[given] = track(CALLS[verb](response, controllers[given].signal));
      } else await take[verb](given);
      await settle();
    }
  });
}
