#!/usr/bin/env node
// Serves over stdio, in both protocol eras. Stdout belongs to the protocol: log with console.error.
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { serverFromEnvironment } from "./server.ts";

serveStdio(serverFromEnvironment);
