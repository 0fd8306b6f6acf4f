# The servers on which the search is only scored. Do not read on if you tune it: a server whose tools or
# misses shaped the search moves to tuning.yml, and a fresh one of its kind takes its place.
#
# Each was chosen by its kind, and because it starts with no setup. The entries' names give nothing away,
# since they show in paths and in lists of processes. The reasons under `left_out` are model-labelled.
aside-1:
  kind: files
  pypi: [mcp-text-editor==1.0.2, mcp<2]
  refusal: '"result": "error"'
  handlers: ["*/server.py:82-105", "*/server.py:176-245", "*/server.py:260-275", "*/text_editor.py:25-447"]
  mutants: 12
  left_out:
    mcp_text_editor/text_editor.py:330:42:string: an earlier check has already refused both hashes
    mcp_text_editor/text_editor.py:344:55:arithmetic: the number only ends a slice, which stops at the last line anyway
    mcp_text_editor/text_editor.py:361:36:boolean: past the last line, replacing and inserting both append
    mcp_text_editor/text_editor.py:315:38:string: every patch is a model by then, so the branch never runs
    mcp_text_editor/text_editor.py:296:49:boundary: the other half of the condition tests the same overlap
aside-2:
  kind: notes
  npm: ["@allpepper/memory-bank-mcp@0.2.2"]
  env: {MEMORY_BANK_ROOT: "{scratch}"}
  handlers:
    - dist/presentation/controllers/*/*-controller.js
    - dist/data/usecases/*/*.js
    - dist/infra/filesystem/repositories/*.js
    - dist/validators/*-validator.js
  mutants: 12
  left_out:
    dist/presentation/controllers/update/update-controller.js:6:9:dropped-statement: it is start-up code
    dist/presentation/controllers/list-projects/list-projects-controller.js:5:9:dropped-statement: it is start-up code
    dist/validators/path-security-validator.js:5:9:dropped-statement: it is start-up code
    dist/validators/required-field-validator.js:9:40:constant: it matters only for the number 0, which is refused either way
    dist/validators/path-security-validator.js:8:20:boolean: the test that follows also lets an empty value pass
aside-3:
  kind: documents
  pypi: [office-word-mcp-server==1.1.11]
  refusal: '^(Failed|Invalid|Cannot|Must provide|Document is not|No footnote|Error|Search text cannot|PDF conversion not|Document processing error|Document verification failed)|^[^\n]*(does not exist|not found|out of range)|"success": ?false|"error":'
  handlers: ["*/tools/*_tools.py", "*/utils/*_utils.py", "*/core/tables.py"]
  mutants: 12
  left_out:
    word_document_server/utils/document_utils.py:560:21:dropped-statement: the branch needs a function as an argument
    word_document_server/utils/extended_document_utils.py:135:41:boolean: nothing reads the variable
    word_document_server/utils/document_utils.py:568:34:arithmetic: the start anchor is never found, so the line never runs
    word_document_server/tools/protection_tools.py:107:29:string: no tool calls the function
aside-4:
  kind: databases
  pypi: [sqlite-mcp-server==0.1.7, mcp<2]
  refusal: '^Error|"error":'
  handlers: ["*/server.py"]
  mutants: 12
  left_out:
    sqlite_mcp/server.py:45:9:dropped-statement: Python closes the connection when the function returns
    sqlite_mcp/server.py:59:17:string: only the wording of an error changes
    sqlite_mcp/server.py:244:27:string: only the wording of an error changes
aside-5:
  kind: tasks
  pypi: [todo-txt-mcp==1.0.2, mcp<2]
  args: ["{scratch}/todo.txt"]
  refusal: '"error":'
  handlers: ["*/tools/*.py", "*/services/*.py", "*/models/todo.py", "*/server.py:62-127"]
  mutants: 12
  left_out:
    todo_txt_mcp/services/file_service.py:27:43:boolean: backups are on and the file always exists, so both conditions are false
    todo_txt_mcp/tools/crud_tools.py:238:30:string: only the wording of an error changes
    todo_txt_mcp/services/file_service.py:110:64:boundary: an empty file parses as the empty list that is there already
aside-6:
  kind: tasks
  npm: [mcp-shrimp-task-manager@1.0.21]
  env: {DATA_DIR: "{scratch}", TEMPLATES_USE: en, ENABLE_GUI: "false"}
  refusal: '^(找不到|Error occurred|tasks(Raw)? 參數|執行任務(拆分)?時發生錯誤)|## (System Error|Error|Operation Failed)'
  handlers: [dist/tools/*/*.js, dist/models/taskModel.js]
  mutants: 12
  left_out:
    dist/tools/task/verifyTask.js:33:27:string: only the wording of an error changes
    dist/tools/task/splitTasks.js:148:25:dropped-statement: no tool calls the function
    dist/models/taskModel.js:340:30:boolean: the only caller has already refused an unknown task
    dist/models/taskModel.js:365:24:constant: the only caller has already refused an unknown task
aside-7:
  kind: time
  npm: [time-mcp@1.0.6]
  handlers: ["dist/index.js:77-230"]
  mutants: 12
aside-8:
  kind: calculators
  pypi: [math-mcp-ay==0.3.0]
  handlers: ["*/server.py:24-340", "*/linalg.py", "*/safe_eval.py", "*/symbolic.py"]
  mutants: 12
  left_out:
    math_mcp/symbolic.py:40:57:removed-call: the parser refuses blank text too, so only the wording of an error changes
    math_mcp/linalg.py:138:9:dropped-statement: the SDK has already refused entries that are not numbers
