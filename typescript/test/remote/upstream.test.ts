// An upstream call on an injected network and deadline. A test says when time is up, so none sleeps.
import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { httpUpstream } from "../../src/remote/upstream.ts";

const RESET = new TypeError("fetch failed");

/** Gives its answers in turn, and notes the key of each request. */
function service(t: TestContext, ...answers: (Response | Error | "stall")[]) {
  const log = t.mock.method(console, "error", () => {});
  const deadline = new AbortController();
  const call = new AbortController();
  const stalled = Promise.withResolvers<AbortSignal>();
  const keys: (string | null)[] = [];

  const send: typeof fetch = async (url, init) => {
    keys.push(new Request(url, init).headers.get("Idempotency-Key"));
    const answer = answers.shift();
    const signal = init?.signal;
    if (answer instanceof Response) return answer;
    if (answer !== "stall" || !signal) throw answer;
    stalled.resolve(signal);
    return new Response(
      new ReadableStream({
        start: (body) => signal.addEventListener("abort", () => body.error(signal.reason)),
      }),
    );
  };
  const upstream = httpUpstream("https://example.com", () => deadline.signal, send);
  const answer = upstream.post({}, "key-1", { signal: call.signal, progress: async () => {} });
  const outcomes = () => log.mock.calls.map((line) => JSON.parse(line.arguments[0]).outcome);
  return { answer, keys, outcomes, deadline, call, stalled: stalled.promise };
}

test("a lost reply is asked for again with the same key", async (t) => {
  const { answer, keys, outcomes } = service(t, RESET, Response.json({ id: 1 }, { status: 201 }));
  assert.deepEqual(await answer, { id: 1 });
  assert.deepEqual(keys, ["key-1", "key-1"]);
  assert.deepEqual(outcomes(), []);
});

for (const [message, answers] of Object.entries({
  "is busy": [new Response("", { status: 429 })],
  "is unavailable": [new Response("Traceback", { status: 500 })],
  "sent a reply that could not be read": [new Response("{")],
  "could not be reached": [RESET, RESET],
})) {
  test(`a failure is logged and told in plain words: ${message}`, async (t) => {
    const { answer, outcomes } = service(t, ...answers);
    await assert.rejects(answer, { message });
    assert.deepEqual(outcomes(), ["upstream_failure"]);
  });
}

test("one deadline covers the retry and its body", async (t) => {
  const { answer, outcomes, deadline, stalled } = service(t, RESET, "stall");
  const request = await stalled;
  deadline.abort();
  await assert.rejects(answer, { message: "did not answer in time" });
  assert.ok(request.aborted);
  assert.deepEqual(outcomes(), ["timeout"]);
});

test("cancelling releases the request and makes no other", async (t) => {
  const { answer, keys, outcomes, call, stalled } = service(t, "stall");
  const request = await stalled;
  call.abort();
  await assert.rejects(answer);
  assert.ok(request.aborted);
  assert.deepEqual(keys, ["key-1"]);
  assert.deepEqual(outcomes(), ["cancelled"]);
});
