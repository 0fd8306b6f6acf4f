// Streamable HTTP: both protocol eras on one endpoint. Nothing in this folder knows the tools.
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { createMcpHandler, isLegacyRequest, type McpServer } from "@modelcontextprotocol/server";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { requireToken, type WithToken } from "./auth.ts";
import { exitIfDrainingTakesTooLong } from "./drain.ts";
import { boundResults, knownHostsAndOrigins, MAX_BODY_BYTES } from "./guards.ts";
import { log } from "./log.ts";
import { enforceScopes, type Scopes } from "./scopes.ts";
import { legacySessions } from "./sessions.ts";
import { type HttpSettings, httpSettings, stop } from "./settings.ts";

/** Serves until a signal. Then it stops listening, lets calls finish, and exits 0. */
export async function serveHttp(newServer: () => McpServer, scopes: Scopes): Promise<never> {
  const settings = httpSettings(process.env);
  newServer(); // A mistake in the server's own settings shows now, not at the first request.
  log("starting", { host: settings.host, port: settings.port, auth: settings.auth !== undefined });
  const app = buildApp(newServer, scopes, settings);
  const listener = createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  const calls = new Set<ServerResponse>();
  listener.on("request", ({ method, headers }, response) => {
    // Streams that only wait for news never finish, so draining does not wait for them.
    if (method === "GET" || headers["mcp-method"] === "subscriptions/listen") return;
    calls.add(response);
    response.once("close", () => calls.delete(response));
  });
  await once(listener.listen(settings.port, settings.host), "listening").catch((error) =>
    stop(error.message),
  );

  await new Promise((resolve) => process.on("SIGTERM", resolve).on("SIGINT", resolve));
  exitIfDrainingTakesTooLong();
  listener.close();
  for (const call of calls) await once(call, "close");
  process.exit(0);
}

/** A request passes these layers from the first to the last. */
function buildApp(newServer: () => McpServer, scopes: Scopes, settings: HttpSettings): Hono<WithToken> {
  function newGuardedServer(): McpServer {
    const server = newServer();
    boundResults(server);
    if (settings.auth) enforceScopes(server, scopes);
    return server;
  }
  const limit = { maxRequestBodySize: MAX_BODY_BYTES };
  const legacy = legacySessions(newGuardedServer);
  const modern = createMcpHandler(newGuardedServer, { legacy: "reject", ...limit }).fetch;

  const app = new Hono<WithToken>();
  app.use(knownHostsAndOrigins(settings));
  app.use(
    cors({
      origin: settings.allowedOrigins,
      allowMethods: ["GET", "POST", "DELETE"],
      exposeHeaders: ["Mcp-Session-Id", "WWW-Authenticate"],
    }),
  );
  if (settings.auth) app.use(requireToken(settings.auth, scopes));
  app.all("/mcp", async ({ req, var: { token } }) => {
    const handle = (await isLegacyRequest(req.raw, undefined, limit)) ? legacy : modern;
    return handle(req.raw, { authInfo: token });
  });
  return app;
}
