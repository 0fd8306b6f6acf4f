// The handler on an injected store and upstream.
import assert from "node:assert/strict";
import { test } from "node:test";
import { type Upstream, UpstreamError } from "../src/remote/upstream.ts";
import type { Store } from "../src/store.ts";
import { archiveBookmark } from "../src/tools/archive-bookmark.ts";

const PAGE = { url: "https://example.com", title: "Example", tags: [] };
const STORE: Store = { read: async () => [PAGE], edit: () => assert.fail("archiving changes no bookmark") };
const CALL = { signal: new AbortController().signal, progress: async () => {} };

function archive(post: Upstream["post"], url: string) {
  return archiveBookmark(STORE, { post }, url, "key-1", CALL);
}

test("the service gets the URL and the caller's key", async (t) => {
  const post = t.mock.fn<Upstream["post"]>();
  await archive(post, PAGE.url);
  const requests = post.mock.calls.map((call) => call.arguments);
  assert.deepEqual(requests, [[{ url: PAGE.url }, "key-1", CALL]]);
});

test("the service never hears of a URL that is not saved", async (t) => {
  const post = t.mock.fn<Upstream["post"]>();
  await assert.rejects(archive(post, "https://example.org"), /No bookmark for/);
  assert.equal(post.mock.callCount(), 0);
});

test("a failure of the service is a tool error", async () => {
  const post = () => Promise.reject(new UpstreamError("is busy"));
  await assert.rejects(archive(post, PAGE.url), { message: "The archive service is busy." });
});
