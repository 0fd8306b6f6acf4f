// Builds the server from its tools.
import { createRequire } from "node:module";
import { McpServer } from "@modelcontextprotocol/server";
import { Api } from "./api.ts";
import { registerIssues } from "./tools/issues.ts";

const NAME = "bookmarks";
const VERSION: string = createRequire(import.meta.url)("../package.json").version;

/** Read your settings here, and pass each tool what it depends on. */
export function serverFromEnvironment(): McpServer {
  const api = new Api(process.env.API_URL ?? "https://tracker.example.com/v1", process.env.API_KEY ?? "");
  const server = new McpServer({ name: NAME, version: VERSION });
  registerIssues(server, api);
  return server;
}
