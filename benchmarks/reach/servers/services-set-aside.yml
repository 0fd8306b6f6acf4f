# A server on a database, on which the search is only scored. Nobody has read its mutants.
redis-tools:
  kind: databases
  pypi: [redis-mcp-server==0.5.1]
  args: [--url, "{services.db.url}"]
  lockstep: {services: {db: {use: redis}}}
  refusal: '\AError'
  handlers: [src/tools/hash.py, src/tools/list.py, src/tools/set.py, src/tools/sorted_set.py]
  mutants: 8
