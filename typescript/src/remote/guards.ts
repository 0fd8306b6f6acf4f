// What a request must be like before anyone acts on it, and how large a result may be.
import type { McpServer } from "@modelcontextprotocol/server";
import type { MiddlewareHandler } from "hono";
import { type HttpSettings, hostname } from "./settings.ts";

export const MAX_BODY_BYTES = 4 * 1024 * 1024;
const MAX_RESULT_BYTES = 1_000_000;

export function refusal(status: number, text: string, headers: Record<string, string> = {}): Response {
  return Response.json({ jsonrpc: "2.0", error: { code: -32000, message: text } }, { status, headers });
}

/** Keeps out web pages: a foreign one sends its Origin, and one that rebinds its DNS name its Host. */
export function knownHostsAndOrigins(settings: HttpSettings): MiddlewareHandler {
  return async (context, next) => {
    const { host = "", origin } = context.req.header();
    if (!settings.allowedHosts.includes(hostname(host) ?? ""))
      return refusal(403, "This Host is not allowed.");
    if (![undefined, `http://${host}`, `https://${host}`, ...settings.allowedOrigins].includes(origin)) {
      return refusal(403, "This Origin is not allowed.");
    }
    return next();
  };
}

/** A result that would flood the client's context becomes a tool error. */
export function boundResults({ server }: McpServer): void {
  server.use("tools/call", async (request, context, next) => {
    const result = await next(request, context);
    if (Buffer.byteLength(JSON.stringify(result)) <= MAX_RESULT_BYTES) return result;
    const text = "The call ran, but its result is too large to send. Ask for less.";
    return { content: [{ type: "text", text }], isError: true };
  });
}
