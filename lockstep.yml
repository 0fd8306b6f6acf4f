# yaml-language-server: $schema=mcp_lockstep/schemas/lockstep.schema.json
# What the gate tests. Its sessions, the test suites and the CI matrix all read this file.
version: 1
eras: [legacy, modern]

# `bash test.sh` uses the first of each; `bash test.sh --matrix` and CI use them all.
python: ["3.10", "3.14"]
node: ["22.19.0", "24"]
# CI runs on Ubuntu. For more, add: os: [ubuntu, macos, windows]

servers:
  # >>> python
  python:
    cwd: python
    install: uv
    command: [python, -m, bookmarks]
    # The gate builds its package, installs that alone, and checks it. A release publishes it.
    publish: true
    # >>> bookmarks
    env:
      BOOKMARKS_FILE: "{scratch}/bookmarks.json"
    # <<< bookmarks
    # Cases share one process. Delete this once the server keeps anything in memory between calls.
    restart: false
    # >>> remote
    http:
      command: [python, -m, bookmarks, --http]
      proxy: deploy/nginx.conf
      env:
        PORT: "{port}"
        ALLOWED_ORIGINS: https://app.example.com
        # Replicas must share it. Give your deployment a random one.
        REQUEST_STATE_KEYS: only-for-tests-only-for-tests-only
    auth:
      scopes: ["bookmarks:read"]
      env:
        AUTH_ISSUER: "{issuer}"
        AUTH_JWKS_URL: "{jwks_url}"
        AUTH_AUDIENCE: "{audience}"
    # >>> bookmarks
    upstream:
      env:
        ARCHIVE_URL: "{upstream}/archive"
        # A stalled upstream costs each cell this long. A case that needs another deadline sets its own.
        ARCHIVE_TIMEOUT_MS: "5000"
    # <<< bookmarks
    # <<< remote
  # <<< python
  # >>> typescript
  typescript:
    cwd: typescript
    install: npm
    command: [node, src/main.ts]
    # The gate builds its package, installs that alone, and checks it. A release publishes it.
    publish: true
    # >>> bookmarks
    env:
      BOOKMARKS_FILE: "{scratch}/bookmarks.json"
    # <<< bookmarks
    # Cases share one process. Delete this once the server keeps anything in memory between calls.
    restart: false
    # >>> remote
    http:
      command: [node, src/main.ts, --http]
      proxy: deploy/nginx.conf
      env:
        PORT: "{port}"
        ALLOWED_ORIGINS: https://app.example.com
    auth:
      scopes: ["bookmarks:read"]
      env:
        AUTH_ISSUER: "{issuer}"
        AUTH_JWKS_URL: "{jwks_url}"
        AUTH_AUDIENCE: "{audience}"
    # >>> bookmarks
    upstream:
      env:
        ARCHIVE_URL: "{upstream}/archive"
        # A stalled upstream costs each cell this long. A case that needs another deadline sets its own.
        ARCHIVE_TIMEOUT_MS: "5000"
    # <<< bookmarks
    # <<< remote
  # <<< typescript

# Servers run in a sandbox: their writes are thrown away, and made-up calls reach no network.
# To let them reach a service for tests, add: sandbox: {connect: [localhost:5432]}
# >>> remote

# The callers for whom the gate's local issuer signs tokens. The first is the default.
identities:
  alice:
    scopes: ["bookmarks:read", "bookmarks:write"]
  # >>> bookmarks
  bob:
    scopes: ["bookmarks:read", "bookmarks:write"]
  reader:
    subject: alice
    scopes: ["bookmarks:read"]
    contract: contract/identities/reader.contract.json
  # <<< bookmarks

# The smoke test of a deployed server. Its address comes from MCP_SMOKE_URL, or from a `url` here.
smoke:
  headers:
    Authorization: Bearer ${MCP_SMOKE_TOKEN}
  auth: true
  # >>> bookmarks
  identity: reader
  # <<< bookmarks
# <<< remote
# >>> typescript

waivers:
  - rule: metadata-checked-once
    server: typescript
    era: modern
    transport: stdio
    reason: The TypeScript SDK checks the protocol revision only on a connection's first request.
# <<< typescript
