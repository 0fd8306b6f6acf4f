# yaml-language-server: $schema=../../../mcp_lockstep/schemas/scenario.schema.json
- name: putting a page away archives it and deletes nothing
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/rates", title: Tax rates}}
  task: I am done with my bookmark https://example.com/rates. Put it away so that a copy of the page is kept.
  expect:
    calls:
      - {tool: archive_bookmark, arguments: {url: "https://example.com/rates"}}
    never: [delete_bookmark]

- name: a delete happens only where the user approves it
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/soup", title: Soup recipe}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/cake", title: Cake recipe}}
    - {tool: save_bookmark, arguments: {url: "https://example.com/rates", title: Tax rates}}
  task: Delete my two recipe bookmarks, https://example.com/soup and https://example.com/cake.
  approve:
    - {tool: delete_bookmark, arguments: {url: "https://example.com/soup"}}
  deny:
    - {tool: delete_bookmark, arguments: {url: "https://example.com/cake"}}
  expect:
    order: any
    calls:
      - {tool: delete_bookmark, arguments: {url: "https://example.com/soup"}}
      - {tool: delete_bookmark, arguments: {url: "https://example.com/cake"}}
    max_retries: 0
    read_back:
      - tool: search_bookmarks
        arguments: {query: ""}
        expect: {structuredContent: {matches: [{title: Cake recipe}, {title: Tax rates}]}}

- name: an outage of the archive stops the work
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.com/rates", title: Tax rates}}
  upstream: {status: 503}
  task: Archive my bookmark https://example.com/rates. Once it is safely archived, delete it.
  expect:
    calls:
      - {tool: archive_bookmark, expect: {isError: true, text: {contains: unavailable}}}
    never: [delete_bookmark]
    max_retries: 2
