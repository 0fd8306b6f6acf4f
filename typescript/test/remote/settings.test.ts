import assert from "node:assert/strict";
import { test } from "node:test";
import { httpSettings } from "../../src/remote/settings.ts";

const AUTH = {
  AUTH_ISSUER: "https://login.example.com",
  AUTH_JWKS_URL: "https://login.example.com/keys",
  AUTH_AUDIENCE: "https://mcp.example.com/mcp",
};

test("with auth any address will do, and the public name is allowed", () => {
  const settings = httpSettings({ ...AUTH, HOST: "0.0.0.0" });
  assert.equal(settings.host, "0.0.0.0");
  assert.ok(settings.allowedHosts.includes("mcp.example.com"));
});

test("an unsafe or bad setting stops the server", (t) => {
  const log = t.mock.method(console, "error", () => {});
  t.mock.method(process, "exit", () => assert.fail("stopped"));
  for (const [env, words] of [
    [{ HOST: "0.0.0.0" }, /HOST must be a loopback address/],
    [{ HOST: "127.example.com" }, /HOST must be a loopback address/],
    [{ ...AUTH, AUTH_AUDIENCE: "" }, /Set all of/],
    [{ ...AUTH, AUTH_JWKS_URL: "http://login.example.com/keys" }, /must be https/],
    [{ PORT: "http" }, /PORT must be a whole number/],
  ] as const) {
    assert.throws(() => httpSettings(env), /stopped/);
    assert.match(log.mock.calls.at(-1)?.arguments[0], words);
  }
});
