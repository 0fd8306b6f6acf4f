# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
- name: searching an empty store finds nothing
  tool: search_bookmarks
  arguments: {query: tax}
  expect:
    text: "No bookmarks match 'tax'."
    structuredContent: {matches: []}

- name: the URL, title and tags are searched, ignoring case
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/tax", title: Forms}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/soup", title: Recipes, tags: [food]}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/rates", title: Tax rates}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/office", title: Office, tags: [taxes]}}
  tool: search_bookmarks
  arguments: {query: TAX}
  expect:
    text: |-
      - Forms: https://example.com/tax
      - Tax rates: https://example.com/rates
      - Office: https://example.com/office
    structuredContent: {matches: {length: 3, not: {contains: {title: Recipes}}}}

- name: text in any script is found, on one line a match
  setup:
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: "Été à\n東京 🗼"}
  tool: search_bookmarks
  arguments: {query: ÉTÉ}
  expect: {text: "- Été à 東京 🗼: https://example.com"}

- name: a query that is not text is refused
  tool: search_bookmarks
  arguments: {query: 42}
  expect: {isError: true, text: {regex: "Invalid arguments.*query"}}
# >>> remote

- name: a search answers, whatever is stored
  tags: [deployed]
  tool: search_bookmarks
  arguments: {query: lockstep-canary}
  expect: {isError: false, structuredContent: {matches: []}}
# <<< remote
