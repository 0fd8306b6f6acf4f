# Servers on a database, on which the search is only scored. Do not read their mutants while you work on the search.
# The reasons under `left_out` are model-labelled.
aside-db-2:
  kind: databases
  pypi: [vata-mcp==0.2.0]
  env:
    VATA_MONGODB_URI: "{services.db.url}"
    VATA_MONGODB_DB: "{services.db.database}"
    VATA_CLEAN_PASSWORD: some-password
  lockstep: {services: {db: {use: mongodb}}}
  refusal: '\A\{\s*"error":'
  handlers:  # Without the code that needs a language model.
    - "vata_mcp/server.py:46-284"
    - "vata_mcp/services/storage.py:57-218"
    - "vata_mcp/services/category_service.py:26-261"
    - "vata_mcp/services/decision_service.py:25-70"
    - "vata_mcp/services/decision_service.py:103-142"
    - "vata_mcp/services/decision_service.py:161-193"
    - "vata_mcp/services/decision_service.py:217-242"
    - "vata_mcp/services/ai_service.py:85-170"
    - "vata_mcp/services/ai_service.py:189-222"
    - "vata_mcp/services/ai_service.py:263-288"
  mutants: 8
  left_out:
    vata_mcp/services/decision_service.py:59:45:arithmetic: scales all scores alike, and no answer shows a score
