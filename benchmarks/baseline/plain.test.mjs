import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const save = { name: "save_bookmark", arguments: { url: "https://example.com", title: "Example" } };

async function connect(t) {
  const folder = mkdtempSync(join(tmpdir(), "baseline-"));
  const client = new Client({ name: "baseline", version: "1" });
  const env = { BOOKMARKS_FILE: join(folder, "bookmarks.json") };
  await client.connect(new StdioClientTransport({ command: "node", args: ["dist/main.js"], env }));
  t.after(() => client.close().then(() => rmSync(folder, { recursive: true })));
  return client;
}

test("lists both tools", async (t) => {
  assert.equal((await (await connect(t)).listTools()).tools.length, 2);
});

test("finds what it saved", async (t) => {
  const client = await connect(t);
  await client.callTool(save);
  const found = await client.callTool({ name: "search_bookmarks", arguments: { query: "example" } });
  assert.match(found.content[0].text, /example\.com/);
});

test("saves once", async (t) => {
  const client = await connect(t);
  await client.callTool(save);
  assert.match((await client.callTool(save)).content[0].text, /Already/);
});

test("refuses a missing argument", async (t) => {
  assert.equal((await (await connect(t)).callTool({ name: "save_bookmark", arguments: {} })).isError, true);
});
