// The TypeScript SDK's client as a host: node sdk_host.mjs ERA COMMAND...
import { createRequire } from "node:module";

const require = createRequire(new URL("../../typescript/", import.meta.url));
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const [era, command, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "host", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: era === "legacy" ? "legacy" : { pin: "2026-07-28" } },
  },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { sure: true } }));
await client.connect(new StdioClientTransport({ command, args }));
const { id } = (await client.callTool({ name: "create_note", arguments: { text: "Milk" } }))
  .structuredContent;
await client.complete({
  ref: { type: "ref/resource", uri: "note://{shelf}/{id}" },
  argument: { name: "id", value: "" },
  context: { arguments: { shelf: "top" } },
});
const uri = `note://top/${id}`;
await (era === "legacy"
  ? client.subscribeResource({ uri })
  : client.listen({ resourceSubscriptions: [uri] }));
for (const name of ["read_note", "delete_note", "read_note"])
  await client.callTool({ name, arguments: { id } });
await client.close();
