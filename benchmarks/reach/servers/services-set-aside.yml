# A server on a database, on which the search is only scored. Nobody has read its mutants.
postgres:
  kind: databases
  npm: ["@henkey/postgres-mcp-server@1.0.7"]
  env: {POSTGRES_CONNECTION_STRING: "{services.db.url}"}
  lockstep: {services: {db: {use: postgresql, setup: "{lists}/../../tickets/schema.sql"}}}
  handlers: [build/tools/data.js]
  mutants: 8
