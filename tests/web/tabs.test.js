import assert from "node:assert/strict";
import { afterEach, beforeEach, test } from "node:test";
import { createStore } from "../../src/midturn/web/index.js";
import { pass, Server, settle, useMockClock } from "./support.js";

useMockClock();

let server, closers;

beforeEach(() => {
  globalThis.document = Object.assign(new EventTarget(), { hidden: false });
  globalThis.location = { href: "http://127.0.0.1/" };
  server = new Server();
  closers = [];
});

afterEach(async () => {
  for (const close of closers) close();
  await settle();
});

async function openTabs(count, options) {
  const stores = [];
  for (let tab = 0; tab < count; tab++) {
    stores.push(createStore({ fetch: server.fetch, sessionId: `s${tab}`, ...options }));
    closers.push(stores[tab].subscribe(() => {}));
    await server.answer("snapshot", { cursor: 0, turns: [], next: null });
  }
  return stores;
}

const streaming = () => [...server.streams].map(({ url }) => url.pathname.split("/")[3]).join(" ");

test("four streams are left alone", async () => {
  await openTabs(4);
  await pass(10);
  assert.deepEqual([streaming(), server.opened.length], ["s0 s1 s2 s3", 4]);
});

test("streams that have closed take no place from a hidden tab", async () => {
  document.hidden = true;
  const [, second] = await openTabs(2);
  for (const sessionId of ["a", "b", "c", "d"]) {
    second.configure({ fetch: server.fetch, sessionId });
    await server.answer("snapshot", { cursor: 0, turns: [], next: null });
  }
  assert.equal(streaming(), "s0 d");
});

test("more tabs than that take turns, and each one in sight keeps up", async () => {
  const stores = await openTabs(7);
  assert.equal(streaming(), "s3 s4 s5 s6");
  await server.store({ type: "turn:queued", message: null });
  await pass(2.1);
  assert.ok(server.streams.size <= 4);
  assert.ok(stores.every((store) => store.getState().turns.length === 1));
});

test("a hidden tab that gave way waits until it is shown", async () => {
  document.hidden = true;
  await openTabs(5);
  await pass(10);
  assert.equal(streaming(), "s1 s2 s3 s4");
  document.hidden = false;
  document.dispatchEvent(new Event("visibilitychange"));
  await settle();
  assert.equal(streaming(), "s2 s3 s4 s0");
});

test("a command takes a stream back at once, and a send that is awaited keeps its turn", async () => {
  document.hidden = true;
  const [first] = await openTabs(5);
  first.actions.send("Hi");
  await settle();
  assert.equal(streaming(), "s2 s3 s4 s0");
  await openTabs(4, { sessionId: "other" });
  await pass(2.1);
  assert.equal(streaming(), "other other other s0");
});

test("the limit can be lifted", async () => {
  await openTabs(7, { maxStreams: Infinity });
  assert.equal(server.streams.size, 7);
});
