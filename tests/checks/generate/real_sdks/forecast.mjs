// A stateless HTTP server on version 1 of the TypeScript SDK. With `shared`, all requests use one transport.
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

async function connected() {
  const server = new McpServer({ name: "forecast", version: "1.0.0" });
  for (const [name, text] of Object.entries({ get_weather: "Sunny.", get_tide: "High." })) {
    server.registerTool(name, { description: `Gives "${text}"` }, async () => {
      await setTimeout(20);
      return { content: [{ type: "text", text }] };
    });
  }
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  return transport;
}

const shared = process.argv.includes("shared") ? await connected() : undefined;
createServer(async (request, response) => {
  const transport = shared ?? (await connected());
  await transport.handleRequest(request, response);
}).listen(Number(process.env.PORT), "127.0.0.1");
