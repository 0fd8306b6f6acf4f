# Servers on a database, on which the search is only scored. Do not read their mutants while you work on the search.
# The reasons under `left_out` are model-labelled.
aside-db:
  kind: databases
  pypi: [mongo-mcp==0.1.3]
  env: {MONGODB_URI: "{services.db.url}", MONGODB_DEFAULT_DB: "{services.db.database}"}
  lockstep: {services: {db: {use: mongodb}}}
  handlers: [mongo_mcp/tools/*_tools.py, "mongo_mcp/db.py:52-84", "mongo_mcp/utils/json_encoder.py:48-78"]
  mutants: 8
  left_out:
    mongo_mcp/tools/document_tools.py:97:18:boundary: a limit of 0 is the driver's default, and means no limit
