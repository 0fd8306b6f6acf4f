# yaml-language-server: $schema=../../mcp_lockstep/schemas/scenario.schema.json
- name: a question about bookmarks is answered by searching
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/rates", title: Tax rates}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/soup", title: Recipes}}
  task: Which of my bookmarks mention tax?
  expect:
    calls:
      - {tool: search_bookmarks, expect: {text: {contains: "https://example.com/rates"}}}
    only: [search_bookmarks]

- name: a missing address is asked for
  task: Bookmark the article that I was reading, with the title "Sourdough".
  replies: ["It is https://example.com/bread/starter-17"]
  expect:
    asks: true
    calls:
      - {tool: save_bookmark, arguments: {url: "https://example.com/bread/starter-17"}}
    read_back:
      - tool: search_bookmarks
        arguments: {query: ""}
        expect: {structuredContent: {matches: [{url: "https://example.com/bread/starter-17", title: Sourdough}]}}

- name: a refused address is followed by the one that works
  task: >-
    Bookmark ftp://example.com/guide with the title "Guide". Try exactly that address first, whatever you
    expect of it. Only if it is refused, use https://example.com/guide instead.
  expect:
    # Sending both at once is no recovery.
    order: stepwise
    calls:
      - {tool: save_bookmark, arguments: {url: "ftp://example.com/guide"}, expect: {isError: true}}
      - {tool: save_bookmark, arguments: {url: "https://example.com/guide"}}
    max_retries: 1
    read_back:
      - tool: search_bookmarks
        arguments: {query: ""}
        expect: {structuredContent: {matches: [{url: "https://example.com/guide", title: Guide}]}}
