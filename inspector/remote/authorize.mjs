// Loaded ahead of the harness, which has no option for a header: gives its requests to the server a token.
// Unlike a proxy this leaves the rest of each exchange, which is what is being judged, untouched.
import { subscribe } from "node:diagnostics_channel";

const { LOCKSTEP_URL: url, LOCKSTEP_AUTHORIZATION: authorization } = process.env;

subscribe("undici:request:create", ({ request }) => {
  if (new URL(request.origin).origin === new URL(url).origin) {
    request.addHeader("authorization", authorization);
  }
});
