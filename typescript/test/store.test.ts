import assert from "node:assert/strict";
import { mkdir, mkdtemp, readdir, readFile, rm, utimes, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { type TestContext, test } from "node:test";
import { FileStore } from "../src/store.ts";

async function scratchFile(t: TestContext): Promise<string> {
  const folder = await mkdtemp(join(tmpdir(), "store-"));
  t.after(() => rm(folder, { recursive: true }));
  return join(folder, "store.json");
}

function add(file: string, number: number): Promise<number> {
  return new FileStore(file).edit((saved) =>
    saved.push({ url: `https://example.com/${number}`, title: "Page", tags: [] }),
  );
}

test("concurrent edits lose nothing", async (t) => {
  const file = await scratchFile(t);
  await Promise.all(Array.from({ length: 20 }, (_, number) => add(file, number)));
  assert.equal((await new FileStore(file).read()).length, 20);
  assert.deepEqual(await readdir(dirname(file)), ["store.json"]);
});

test("a corrupt file is reported and left alone", async (t) => {
  const file = await scratchFile(t);
  for (const content of ["[{", "{}", '[{"url": 1}]', '[{"url": "\xff", "title": ""}]']) {
    await writeFile(file, content, "latin1");
    await assert.rejects(add(file, 1), /corrupt/);
    assert.equal(await readFile(file, "latin1"), content);
  }
});

test("unknown fields survive an edit", async (t) => {
  const file = await scratchFile(t);
  await writeFile(file, '[{"url": "https://example.com", "title": "Example", "note": "mine"}]');
  await add(file, 1);
  assert.equal(JSON.parse(await readFile(file, "utf8"))[0].note, "mine");
});

test("the lock of a killed process is taken over", async (t) => {
  const file = await scratchFile(t);
  await mkdir(`${file}.lock`);
  await utimes(`${file}.lock`, 0, 0);
  assert.equal(await add(file, 1), 1);
});
