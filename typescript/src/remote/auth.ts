// Bearer tokens, checked on every request against the issuer's published keys.
import type { AuthInfo } from "@modelcontextprotocol/server";
import type { MiddlewareHandler } from "hono";
import { createRemoteJWKSet, errors, jwtVerify } from "jose";
import { subjects } from "./caller.ts";
import { refusal } from "./guards.ts";
import { log } from "./log.ts";
import { type Scopes, supportedScopes } from "./scopes.ts";
import type { AuthSettings } from "./settings.ts";

// Never the token's own word for it: that would let in "none", or a public key used as a shared secret.
const ALGORITHMS = ["RS256", "ES256"];
const METADATA_PATH = "/.well-known/oauth-protected-resource";
// jose's codes for keys that could not be fetched or read. Its other codes blame the token.
const NO_KEYS = ["ERR_JOSE_GENERIC", "ERR_JWKS_INVALID", "ERR_JWKS_TIMEOUT"];

export type WithToken = { Variables: { token?: AuthInfo } };

/** Only the metadata, which says where to get a token (RFC 9728), is public. */
export function requireToken(settings: AuthSettings, scopes: Scopes): MiddlewareHandler<WithToken> {
  const { issuer, audience } = settings;
  const keys = createRemoteJWKSet(new URL(settings.jwksUrl), { timeoutDuration: 5000, cacheMaxAge: 300_000 });
  const metadataUrl = new URL(METADATA_PATH + new URL(audience).pathname.replace(/\/+$/, ""), audience);
  const metadata = {
    resource: audience,
    authorization_servers: [issuer],
    scopes_supported: supportedScopes(scopes),
    bearer_methods_supported: ["header"],
  };

  async function verify(bearer: string): Promise<AuthInfo & { subject: string }> {
    const rules = { algorithms: ALGORITHMS, issuer, audience, requiredClaims: ["exp", "sub"] };
    const { payload: claims } = await jwtVerify(bearer, keys, rules);
    if (typeof claims.sub !== "string" || !claims.sub) throw new errors.JWTInvalid();
    const granted = claims.scope || claims.scp || [];
    return {
      token: bearer,
      subject: claims.sub,
      clientId: String(claims.client_id || claims.azp || ""),
      scopes: Array.isArray(granted) ? granted.map(String) : String(granted).split(" "),
    };
  }

  /** Tells the client where to sign in, and which scopes to ask for. */
  function challenge(status: number, text: string, error = ""): Response {
    const scope = supportedScopes(scopes).join(" ");
    const fields = Object.entries({ error, scope, resource_metadata: metadataUrl.href });
    const header = fields.flatMap(([name, value]) => (value ? `${name}="${value}"` : [])).join(", ");
    return refusal(status, text, { "WWW-Authenticate": `Bearer ${header}` });
  }

  function refuse(error: Error): Response {
    if (error instanceof errors.JOSEError && !NO_KEYS.includes(error.code)) {
      log("token_refused", { cause: error.name });
      return challenge(401, "The token is not valid.", "invalid_token");
    }
    log("keys_unavailable", { cause: error.name });
    return refusal(503, "Tokens cannot be checked just now.");
  }

  return async (context, next) => {
    const { method, path } = context.req;
    const isMetadata = path === METADATA_PATH || path === metadataUrl.pathname;
    if (method === "GET" && isMetadata) return Response.json(metadata);
    const bearer = context.req.header("authorization")?.match(/^bearer +(.*)$/i)?.[1];
    if (!bearer) return challenge(401, "A bearer token is required.");
    const token = await verify(bearer).catch(refuse);
    if (token instanceof Response) return token;
    if (!token.scopes.includes(scopes.everyRequest)) {
      return challenge(403, "The token lacks a scope.", "insufficient_scope");
    }
    context.set("token", token);
    return subjects.run(token.subject, next);
  };
}
