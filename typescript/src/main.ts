#!/usr/bin/env node
// Serves over stdio, in both protocol eras. Stdout belongs to the protocol: log with console.error.
import { serveStdio } from "@modelcontextprotocol/server/stdio";
// >>> remote
import { drainStdioOnSigterm } from "./remote/drain.ts";
// <<< remote
import { serverFromEnvironment } from "./server.ts";

// >>> remote
const WRITE = "bookmarks:write";
const SCOPES = {
  everyRequest: "bookmarks:read",
  tools: { archive_bookmark: WRITE, delete_bookmark: WRITE, save_bookmark: WRITE },
};

if (process.argv.includes("--http")) {
  // Imported only here, so that stdio starts quickly. It ends the process itself.
  const { serveHttp } = await import("./remote/http.ts");
  await serveHttp(serverFromEnvironment, SCOPES);
}
drainStdioOnSigterm();
// <<< remote
serveStdio(serverFromEnvironment);
