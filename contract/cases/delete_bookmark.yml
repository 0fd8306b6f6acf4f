# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
- name: a deleted bookmark is gone, and the others stay
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/old", title: Old}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/older", title: Older}}
  steps:
    - tool: delete_bookmark
      arguments: {url: "https://example.com/old"}
      expect: {text: "Deleted: https://example.com/old", structuredContent: {total: 1}}
    - tool: search_bookmarks
      arguments: {query: ""}
      expect: {text: "- Older: https://example.com/older"}

- name: deleting a URL that was never saved is an error
  tool: delete_bookmark
  arguments: {url: "https://example.com"}
  expect: {isError: true, text: "No bookmark for https://example.com."}

- name: a delete that cannot be audited does not happen
  files:
    # A folder where the audit log should be.
    bookmarks.json.audit.jsonl/in-the-way: ""
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com", title: Example}}
  steps:
    - tool: delete_bookmark
      arguments: {url: "https://example.com"}
      expect: {isError: true, text: "The audit log could not be written, so nothing was deleted."}
    - tool: search_bookmarks
      arguments: {query: ""}
      expect: {text: "- Example: https://example.com"}
