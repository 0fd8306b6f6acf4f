import assert from "node:assert/strict";
import { test } from "node:test";
import { ownedStore } from "../src/owners.ts";
import type { Bookmark, Store } from "../src/store.ts";

const LOCAL = { url: "https://example.com", title: "Example", tags: [] };
const ALICES = { ...LOCAL, owner: "alice" };
const BOBS = { ...LOCAL, owner: "bob" };

function seenBy(subject: string | null, saved: Bookmark[]): Store {
  return ownedStore({ read: async () => saved, edit: async (change) => change(saved) }, () => subject);
}

test("each caller reads only their own", async () => {
  const saved = [LOCAL, ALICES, BOBS];
  assert.deepEqual(await seenBy("alice", saved).read(), [ALICES]);
  assert.deepEqual(await seenBy(null, saved).read(), [LOCAL]);
});

test("an edit leaves the others alone", async () => {
  const saved = [LOCAL, ALICES, BOBS];
  await seenBy("alice", saved).edit((mine) => mine.splice(0));
  assert.deepEqual(saved, [LOCAL, BOBS]);
});

test("the owner is the caller, whatever the bookmark says", async () => {
  const saved: Bookmark[] = [];
  await seenBy("alice", saved).edit((mine) => mine.push(BOBS));
  assert.deepEqual(saved, [ALICES]);
});
