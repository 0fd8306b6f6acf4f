# The servers on which the search is tuned. `PublicServer` in ../catalog.py explains the keys.
# The reasons under `left_out` are model-labelled.
taskmanager:
  kind: tasks
  npm: ["@kazuph/mcp-taskmanager@1.1.1"]
  refusal: '"status": "(error|task_not_found)"'
  handlers: ["dist/index.js:220-563", "dist/index.js:588-713"]
  mutants: 8
  left_out:
    dist/index.js:225:9:dropped-statement: every handler loads the file itself
filesystem:
  kind: files
  npm: ["@modelcontextprotocol/server-filesystem@2026.8.31"]
  earlier_release: "@modelcontextprotocol/server-filesystem@2026.7.10"
  args: ["{scratch}"]
  refusal: '\A(?:[^\n]*: Error - [^\n]*(?:\n---\n)?)+\Z'
  handlers: ["dist/index.js:137-573", "dist/lib.js:20-999"]
  mutants: 8
  left_out:
    dist/lib.js:27:48:arithmetic: it matters only for a file of a petabyte
memory:
  kind: notes
  npm: ["@modelcontextprotocol/server-memory@2026.8.31"]
  handlers: ["dist/index.js:47-462"]
  mutants: 8
  left_out:
    dist/index.js:311:70:constant: only the indentation of JSON changes
excel:
  kind: documents
  pypi: [excel-mcp-server==2.2.2]
  args: [stdio, --allow-dir, "{scratch}"]
  handlers:
    - excel_mcp/server/*_tools.py
    - excel_mcp/operations/cells.py
    - excel_mcp/operations/files.py
    - excel_mcp/operations/formatting.py
    - excel_mcp/operations/inspect.py
    - excel_mcp/operations/layout.py
    - excel_mcp/operations/names.py
    - excel_mcp/operations/notes.py
    - excel_mcp/operations/replace.py
    - excel_mcp/operations/sheets.py
    - excel_mcp/operations/sorting.py
    - excel_mcp/operations/tables.py
  mutants: 8
powerpoint:
  kind: documents
  pypi: [office-powerpoint-mcp-server==2.0.7, mcp<2]
  earlier_release: office-powerpoint-mcp-server==2.0.6
  refusal: '"error":|"success": false'
  handlers: [tools/*_tools.py, utils/content_utils.py, utils/presentation_utils.py]
  mutants: 8
sqlite:
  kind: databases
  pypi: [mcp-server-sqlite==2025.4.25, mcp<2]
  args: [--db-path, "{scratch}/test.db"]
  refusal: '^(Error|Database error):'
  handlers: ["*/server.py:120-162", "*/server.py:186-197", "*/server.py:217-239", "*/server.py:311-368"]
  mutants: 7
  left_out:
    mcp_server_sqlite/server.py:323:34:boolean: the SDK refuses a call that lacks the argument before the handler runs
time:
  kind: time
  pypi: [mcp-server-time==2026.10.10]
  handlers: ["*/server.py:70-168", "*/server.py:243-280"]
  mutants: 7
  left_out:
    mcp_server_time/server.py:277:86:constant: only the indentation of JSON changes
    mcp_server_time/server.py:138:13:dropped-statement: the line can run only on a day on which clocks go forward
calculator:
  kind: calculators
  pypi: [mcp-server-calculator==0.2.1]
  handlers: ["*/calculator.py:6-57"]
  mutants: 6
  left_out:
    mcp_server_calculator/calculator.py:33:13:dropped-statement: only the wording of an error changes
    mcp_server_calculator/calculator.py:22:5:dropped-statement: the table already holds both names, with the same values
