# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
# These end before the archive service is asked. The cases that script its answers are in remote/.
- name: only a saved URL can be archived
  tool: archive_bookmark
  arguments: {url: "https://example.com", idempotency_key: first-try}
  expect: {isError: true, text: "No bookmark for https://example.com."}

- name: a key that could not go in a header is refused
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com", title: Example}}
  steps:
    - tool: archive_bookmark
      arguments: {url: "https://example.com"}
      expect: &refused {isError: true, text: {contains: idempotency_key}}
    - tool: archive_bookmark
      arguments: {url: "https://example.com", idempotency_key: "two\nlines"}
      expect: *refused
