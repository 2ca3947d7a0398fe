import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";
import { Client } from "../../src/midturn/web/index.js";
import { pass, refusal, Server, settle, track, useMockClock } from "./support.js";

useMockClock();

const RECEIPT = { turn_id: "t1", cursor: 0, state: "started" };
let server, session;

beforeEach(() => {
  server = new Server();
  session = new Client({ fetch: server.fetch }).session("s");
});

async function reading() {
  const seen = [];
  const read = async () => {
    for await (const event of session.events()) seen.push(event.text);
  };
  const call = track(read());
  await settle();
  return Object.assign(call, { seen, stream: [...server.streams][0] });
}

test("a send is tried again with the same body while the server is away", async () => {
  const sending = track(session.send("Hi"));
  for (const failure of ["lost", new Response("Bad gateway", { status: 502 })]) {
    await server.answer("send", failure);
    await pass(1);
  }
  await server.answer("send", RECEIPT);
  const [first, ...repeats] = server.bodies("send");
  assert.match(first.turn_id, /^[0-9a-f]{24}$/);
  assert.deepEqual(repeats, [first, first]);
  assert.equal(sending.outcome.turnId, "t1");
});

test("a send gives up when its patience is spent", async () => {
  const fetch = () => Promise.reject(new TypeError("Failed to fetch"));
  const sending = track(new Client({ fetch, patience: 5 }).session("s").send("Hi"));
  await pass(4);
  assert.equal(sending.outcome, "pending");
  await pass(4);
  assert.equal(sending.outcome, "error unavailable");
});

test("a lone surrogate is replaced, and a file is sent inline", async () => {
  const file = new File([new Uint8Array(20_000).fill(255)], "a.png", { type: "image/png" });
  const fetch = async (_, { body }) => Response.json({ ...RECEIPT, dropped: JSON.parse(body) });
  const { dropped: body } = await new Client({ fetch })
    .session("s")
    .send("a\ud83d", { files: [file] });
  const data = Buffer.alloc(20_000, 255).toString("base64");
  assert.equal(body.text, "a\ufffd");
  assert.deepEqual(body.files, [{ data, media_type: "image/png", name: "a.png" }]);
});

test("what could act twice has an idempotency key", async () => {
  for (const call of [session.cancel(), session.clear(), session.cancel("t1")]) track(call);
  track(session.stop("t1", { key: "mine" }));
  await settle();
  const keys = server.requests.map(({ headers }) => headers["idempotency-key"]?.length);
  assert.deepEqual(keys, [24, 24, undefined, 4]);
});

test("the printed link serves as a URL, and an id is one segment of the path", async () => {
  const client = new Client({ fetch: server.fetch, url: "http://127.0.0.1:1/agent/#token=abc" });
  track(client.session("a/b?c").snapshot());
  await settle();
  const [{ url, headers }] = server.requests;
  assert.equal(url.href, "http://127.0.0.1:1/agent/v1/sessions/a%2Fb%3Fc?");
  assert.equal(headers.authorization, "Bearer abc");
  await assert.rejects(client.deleteSession(".."), { code: "invalid_request" });
});

test("a token that no header can carry is refused, and not quoted", async () => {
  const listing = new Client({ fetch: server.fetch, token: "sec\nret" }).listSessions();
  await assert.rejects(listing, (error) => error.code === "unauthorized" && !/sec/.test(error));
});

test("some other server's page is an error, and is not tried again", async () => {
  const page = () => new Response("<html>", { headers: { "content-type": "text/html" } });
  server.streamAnswer = page;
  const [sending, reader] = [track(session.send("Hi")), await reading()];
  await server.answer("send", page());
  assert.deepEqual([sending.outcome, reader.outcome], ["error internal", "error internal"]);
});

test("a request that gets no answer fails in the end", async () => {
  const cancel = track(session.cancel("t1"));
  await pass(46);
  assert.equal(cancel.outcome, "error unavailable");
  assert.ok(server.requests[0].signal.aborted);
});

test("frames may be cut at any byte", async () => {
  const { seen, stream } = await reading();
  const frames =
    ':\n\nid: 1\r\ndata: {"seq":1,"text":"é\u2028😀"}\r\n\r\nid: 2\ndata:{"seq":2,"text":"b"}\n\n';
  for (const byte of Buffer.from(frames)) stream.write([byte]);
  await settle();
  assert.deepEqual([seen, session.cursor], [["é\u2028😀", "b"], 2]);
});

test("an event of 30 MB comes whole", async () => {
  const { seen, stream } = await reading();
  stream.write('id: 1\ndata: {"seq":1,"text":"');
  for (let piece = 0; piece < 3000; piece++) stream.write("x".repeat(10_000));
  stream.write('"}\n\n');
  await settle();
  assert.equal(seen[0].length, 30_000_000);
});

test("a stream resumes after a hidden event, and before a frame that was cut", async () => {
  const { seen, stream } = await reading();
  await server.store({ type: "hidden" });
  stream.write('id: 2\ndata: {"seq":2,"text":"cut"}\n');
  await settle();
  await server.breakStreams();
  await pass(1);
  assert.deepEqual([seen, server.opened], [[], [0, 1]]);
});

test("a stream is kept while heartbeats come, and opened again when they stop", async () => {
  const { stream } = await reading();
  await pass(30);
  stream.write(":\n\n");
  await pass(30);
  assert.deepEqual(server.opened, [0]);
  await pass(17);
  assert.deepEqual([server.opened, server.streams.size], [[0, 0], 1]);
});

test("a stream that is refused throws", async () => {
  server.streamAnswer = () => Response.json(refusal("not_found"), { status: 404 });
  assert.equal((await reading()).outcome, "error not_found");
});

test("breaking out of a loop closes its connection", async () => {
  await server.store({ type: "turn:started" });
  for await (const _ of session.events()) break;
  for await (const _ of session.response(RECEIPT).events()) break;
  assert.deepEqual([server.opened, server.streams.size], [[0, 0], 0]);
});
