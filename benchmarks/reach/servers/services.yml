# A server on a database that the gate starts. `PublicServer` in ../catalog.py explains the keys.
redis:
  kind: databases
  npm: ["@modelcontextprotocol/server-redis@2025.4.25"]
  args: ["{services.db.url}"]
  lockstep: {services: {db: {use: redis}}}
  handlers: ["dist/index.js:128-235"]
  mutants: 8
