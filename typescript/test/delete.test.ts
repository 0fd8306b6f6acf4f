// The handler on an injected store, audit log and clock.
import assert from "node:assert/strict";
import { test } from "node:test";
import type { AuditLog } from "../src/remote/audit.ts";
import type { Bookmark, Store } from "../src/store.ts";
import { deleteBookmark } from "../src/tools/delete-bookmark.ts";

const PAGE = { url: "https://example.com", title: "Example", tags: [] };
const OTHER = { url: "https://example.org", title: "Other", tags: [] };
const NOON = "2030-01-01T12:00:00.000Z";

function remove(saved: Bookmark[], record: AuditLog["record"], url: string) {
  const store: Store = { read: async () => saved, edit: async (change) => change(saved) };
  return deleteBookmark(store, { record }, () => NOON, url);
}

test("a delete removes one bookmark and is audited", async (t) => {
  const saved = [PAGE, OTHER];
  const record = t.mock.fn<AuditLog["record"]>();
  await remove(saved, record, PAGE.url);
  assert.deepEqual(saved, [OTHER]);
  const entries = record.mock.calls.flatMap((call) => call.arguments);
  assert.deepEqual(entries, [{ time: NOON, subject: null, action: "delete", url: PAGE.url }]);
});

test("a failed audit write blocks the delete", async (t) => {
  t.mock.method(console, "error", () => {});
  const saved = [PAGE];
  const record = () => Promise.reject(new Error("disk /dev/sda1 is full"));
  const message = "The audit log could not be written, so nothing was deleted.";
  await assert.rejects(remove(saved, record, PAGE.url), { message });
  assert.deepEqual(saved, [PAGE]);
});

test("an unknown URL leaves no trace", async (t) => {
  const saved = [PAGE];
  const record = t.mock.fn<AuditLog["record"]>();
  await assert.rejects(remove(saved, record, OTHER.url), /No bookmark for/);
  assert.deepEqual(saved, [PAGE]);
  assert.equal(record.mock.callCount(), 0);
});
