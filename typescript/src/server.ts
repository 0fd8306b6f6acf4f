// Builds the server from its tools and what they depend on.
import { homedir } from "node:os";
import { join } from "node:path";
import { McpServer } from "@modelcontextprotocol/server";
import { FileStore, type Store } from "./store.ts";
import { registerSaveBookmark } from "./tools/save-bookmark.ts";
import { registerSearchBookmarks } from "./tools/search-bookmarks.ts";

const NAME = "bookmarks";
const VERSION = "0.1.0";

export function buildServer(store: Store): McpServer {
  const server = new McpServer({ name: NAME, version: VERSION });
  registerSaveBookmark(server, store);
  registerSearchBookmarks(server, store);
  return server;
}

export function serverFromEnvironment(): McpServer {
  const file = process.env.BOOKMARKS_FILE || join(homedir(), ".bookmarks.json");
  return buildServer(new FileStore(file));
}
