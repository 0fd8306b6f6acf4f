// Which scopes a token needs, and tools that exist only for those who have them.
import {
  INVALID_PARAMS,
  type McpServer,
  ProtocolError,
  type ServerContext,
  type Tool,
} from "@modelcontextprotocol/server";

export interface Scopes {
  everyRequest: string;
  /** The further scope that it takes to see and call a tool. */
  tools?: Record<string, string>;
}

export function supportedScopes({ everyRequest, tools = {} }: Scopes): string[] {
  return [...new Set([everyRequest, ...Object.values(tools)])];
}

/** It reads each request's own token, so a session keeps no earlier rights. */
export function enforceScopes({ server }: McpServer, { tools = {} }: Scopes): void {
  const isHidden = (tool: unknown, { http }: ServerContext) =>
    Object.entries(tools).some(([name, scope]) => name === tool && !http?.authInfo?.scopes.includes(scope));

  server.use("tools/call", (request, context, next) => {
    const name = request.params?.name;
    if (isHidden(name, context)) throw new ProtocolError(INVALID_PARAMS, `Tool ${name} not found`);
    return next(request, context);
  });
  server.use("tools/list", async (request, context, next) => {
    const result = await next(request, context);
    return { ...result, tools: (result.tools as Tool[]).filter(({ name }) => !isHidden(name, context)) };
  });
}
