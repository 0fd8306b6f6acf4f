// The legacy era's sessions. Without them, a cancel notification would never find the call that it names.
import { randomUUID } from "node:crypto";
import {
  type HandleRequestOptions,
  isSpecType,
  type McpServer,
  WebStandardStreamableHTTPServerTransport as Transport,
} from "@modelcontextprotocol/server";
import { currentSubject } from "./caller.ts";
import { MAX_BODY_BYTES, refusal } from "./guards.ts";

const IDLE_MS = 30 * 60_000;
const MAX_SESSIONS = 10_000;

type Handler = (request: Request, options: HandleRequestOptions) => Promise<Response>;

export function legacySessions(newServer: () => McpServer): Handler {
  const sessions = new Map<string, { transport: Transport; holder: string; idle: NodeJS.Timeout }>();

  async function open(holder: string): Promise<Transport> {
    const transport = new Transport({
      maxRequestBodySize: MAX_BODY_BYTES,
      sessionIdGenerator: randomUUID,
      onsessioninitialized(id) {
        sessions.set(id, { transport, holder, idle: setTimeout(() => transport.close(), IDLE_MS).unref() });
      },
    });
    transport.onclose = () => {
      clearTimeout(sessions.get(transport.sessionId ?? "")?.idle);
      sessions.delete(transport.sessionId ?? "");
    };
    // A cancelled call gets no reply, so nothing else would end its stream.
    transport.onmessage = (message) => {
      const id = isSpecType.CancelledNotification(message) ? message.params.requestId : undefined;
      if (id !== undefined) transport.closeSSEStream(id);
    };
    await newServer().connect(transport);
    return transport;
  }

  return async (request, options) => {
    const holder = JSON.stringify([currentSubject(), options.authInfo?.clientId]);
    const id = request.headers.get("mcp-session-id");
    if (id === null) {
      if (request.method !== "POST") return refusal(405, "Method not allowed", { Allow: "POST" });
      if (sessions.size >= MAX_SESSIONS) return refusal(503, "Too many open sessions");
      return (await open(holder)).handleRequest(request, options);
    }
    const session = sessions.get(id);
    // Someone else's session looks just like none.
    if (session?.holder !== holder) return refusal(404, "Session not found");
    session.idle.refresh();
    return session.transport.handleRequest(request, options);
  };
}
