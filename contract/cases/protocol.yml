# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
- name: an unknown tool is a protocol error
  tool: no_such_tool
  expect: {error: {code: -32602}}
