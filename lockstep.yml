# yaml-language-server: $schema=mcp_lockstep/schemas/lockstep.schema.json
# Nox sessions, both suites and the CI matrix derive from this file.
version: 1
eras: [legacy, modern]

# `bash test.sh` uses the first of each; `bash test.sh --matrix` and CI use them all.
python: ["3.10", "3.14"]
node: ["22.19.0", "24"]

servers:
  # >>> python
  python:
    cwd: python
    install: uv
    command: [python, -m, bookmarks]
    env:
      BOOKMARKS_FILE: "{scratch}/bookmarks.json"
    # The example keeps nothing in memory, so emptying {scratch} is enough between cases.
    restart: false
  # <<< python
  # >>> typescript
  typescript:
    cwd: typescript
    install: npm
    command: [node, src/main.ts]
    env:
      BOOKMARKS_FILE: "{scratch}/bookmarks.json"
    # The example keeps nothing in memory, so emptying {scratch} is enough between cases.
    restart: false
  # <<< typescript
# >>> typescript

waivers:
  - rule: metadata-checked-once
    server: typescript
    era: modern
    transport: stdio
    reason: The TypeScript SDK checks the protocol revision only on a connection's first request.
# <<< typescript
