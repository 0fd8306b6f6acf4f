# Servers on a database that the gate starts. `PublicServer` in ../catalog.py explains the keys.
redis:
  kind: databases
  npm: ["@modelcontextprotocol/server-redis@2025.4.25"]
  args: ["{services.db.url}"]
  lockstep: {services: {db: {use: redis}}}
  handlers: ["dist/index.js:128-235"]
  mutants: 8
postgres:
  kind: databases
  npm: ["@henkey/postgres-mcp-server@1.0.7"]
  env: {POSTGRES_CONNECTION_STRING: "{services.db.url}"}
  lockstep: {services: {db: {use: postgresql, setup: "{lists}/../../tickets/schema.sql"}}}
  handlers: [build/tools/data.js]
  mutants: 8
redis-tools:
  kind: databases
  pypi: [redis-mcp-server==0.5.1]
  args: [--url, "{services.db.url}"]
  lockstep: {services: {db: {use: redis}}}
  refusal: '\AError'
  handlers: [src/tools/hash.py, src/tools/list.py, src/tools/set.py, src/tools/sorted_set.py]
  mutants: 8
