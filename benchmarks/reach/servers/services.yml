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
mongodb:
  seed: aside-db
  kind: databases
  pypi: [mongo-mcp==0.1.3]
  env: {MONGODB_URI: "{services.db.url}", MONGODB_DEFAULT_DB: "{services.db.database}"}
  lockstep: {services: {db: {use: mongodb}}}
  handlers: [mongo_mcp/tools/*_tools.py, "mongo_mcp/db.py:52-84", "mongo_mcp/utils/json_encoder.py:48-78"]
  mutants: 8
  left_out:
    mongo_mcp/tools/document_tools.py:97:18:boundary: a limit of 0 is the driver's default, and means no limit
    mongo_mcp/tools/document_tools.py:37:15:string: only the wording of an error, which is no finding
