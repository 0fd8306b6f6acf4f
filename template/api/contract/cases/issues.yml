# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
# `mcp-lockstep call --live --save` writes cases like the first two. This API is made up, and so are its answers.
- name: an issue is read
  tags: [recorded, smoke]  # With `smoke`, the Inspector runs it too.
  steps:
    - tool: get_issue
      arguments: {number: 7}
      upstream:
        - when: {method: GET, path: "/v1/issues/7"}
          body: {number: 7, title: Search is slow, state: open, assignee: null}
      expect:
        structuredContent: {number: 7, title: Search is slow, state: open}
        text: "#7 Search is slow (open)"
      observe: {requests: {contains: [{method: GET, path: "/v1/issues/7"}]}}

- name: an issue is opened
  tags: [recorded]
  steps:
    - tool: create_issue
      arguments: {title: Export fails}
      upstream:
        - when: {method: POST, path: "/v1/issues"}
          status: 201
          body: {number: 8, title: Export fails, state: open, assignee: null}
      expect:
        structuredContent: {number: 8, title: Export fails, state: open}
        text: "#8 Export fails (open)"
      observe: {requests: {contains: [{method: POST, path: "/v1/issues", body: {title: Export fails}}]}}

- name: the key is sent, and a refusal reaches the caller
  tool: get_issue
  arguments: {number: 9}
  upstream: {status: 404, body: {message: Not found}}
  expect: {isError: true, text: {contains: "404"}}
  observe: {requests: [{headers: {authorization: {regex: "^Bearer .+"}}}]}

- name: a number that no issue can have is refused
  # >>> remote
  tags: [deployed]  # `bash test.sh smoke` runs it on the deployed server.
  # <<< remote
  tool: get_issue
  arguments: {number: 0}
  expect: {isError: true}
