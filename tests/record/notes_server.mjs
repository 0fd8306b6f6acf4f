// Notes with random ids, times, files and a question: node notes_server.mjs [PORT]. CHANGE alters one answer.
import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";

const require = createRequire(new URL("../../typescript/", import.meta.url));
const {
  createMcpHandler,
  inputRequired,
  McpServer,
  ResourceTemplate,
  WebStandardStreamableHTTPServerTransport,
} = require("@modelcontextprotocol/server");
const z = require("zod");

const { NOTES, CHANGE = "" } = process.env;
const text = (words) => ({ content: [{ type: "text", text: words }] });
const pathOf = (id) => join(NOTES, `${id}.json`);

function notes() {
  const server = new McpServer(
    { name: "notes", version: "1" },
    { capabilities: { resources: { subscribe: true } } },
  );
  const byId = { inputSchema: z.object({ id: z.string() }) };
  server.registerTool("create_note", { inputSchema: z.object({ text: z.string() }) }, (given) => {
    const id = randomUUID();
    const note = { id, text: given.text, created: new Date().toISOString(), path: pathOf(id) };
    writeFileSync(note.path, note.text);
    return { ...text(JSON.stringify(note)), structuredContent: note };
  });
  server.registerTool("read_note", byId, ({ id }) => text(readFileSync(pathOf(id), "utf8") + CHANGE));
  server.registerTool("delete_note", byId, async ({ id }, { mcpReq }) => {
    const answer = mcpReq.inputResponses?.sure;
    const sure = inputRequired.elicit({
      message: `Delete ${id}?`,
      requestedSchema: z.object({ sure: z.boolean() }),
    });
    if (!answer) return inputRequired({ inputRequests: { sure } });
    if (!answer.content?.sure) return text("Kept.");
    rmSync(pathOf(id));
    await server.server.sendResourceUpdated({ uri: `note://top/${id}` });
    return text("Deleted.");
  });
  const complete = { id: () => readdirSync(NOTES).map((name) => name.replace(".json", "")) };
  const template = new ResourceTemplate("note://{shelf}/{id}", { list: undefined, complete });
  server.registerResource("note", template, {}, () => ({ contents: [] }));
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  return server;
}

async function listen(port) {
  // A legacy server can ask a question only within a session.
  const legacy = new WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });
  await notes().connect(legacy);
  const modern = createMcpHandler(notes);
  const fetch = (request) => {
    if (!request.url.endsWith("/mcp")) return new Response(null, { status: 404 });
    const isModern = request.headers.get("mcp-protocol-version") === "2026-07-28";
    return isModern ? modern.fetch(request) : legacy.handleRequest(request);
  };
  require("@hono/node-server").serve({ fetch, port, hostname: "127.0.0.1" });
}

if (process.argv[2]) await listen(Number(process.argv[2]));
else require("@modelcontextprotocol/server/stdio").serveStdio(notes);
