# yaml-language-server: $schema=../../mcp_lockstep/schemas/case.schema.json
- name: a saved page can be found
  tags: [smoke]
  steps:
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: Example, tags: [demo]}
      expect:
        text: "Saved 'Example'. Total bookmarks: 1"
        structuredContent: {saved: true, total: 1}
    - tool: search_bookmarks
      arguments: {query: example}
      expect:
        text: "- Example: https://example.com"
        structuredContent:
          exact: {matches: [{url: "https://example.com", title: Example, tags: [demo]}]}

- name: saving a URL again stores nothing
  setup:
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: First}
    - tool: search_bookmarks
      arguments: {query: First}
      capture: {url: "structuredContent.matches[0].url"}
  steps:
    - tool: save_bookmark
      arguments: {url: "{url}", title: Second}
      expect:
        text: "Already saved: {url}"
        structuredContent: {saved: false, total: 1}
    - tool: search_bookmarks
      arguments: {query: ""}
      expect: {text: "- First: {url}"}

- name: saving keeps the bookmarks that were there
  setup:
    - {tool: save_bookmark, arguments: {url: "https://example.org", title: Older}}
  tool: save_bookmark
  arguments: {url: "https://example.com", title: Newer}
  expect: {text: "Saved 'Newer'. Total bookmarks: 2"}

- name: a URL that is not http or https is refused
  tags: [smoke]
  tool: save_bookmark
  arguments: {url: "ftp://example.com", title: Example}
  expect: {isError: true, text: {contains: url}}

- name: a refused save stores nothing
  steps:
    - tool: save_bookmark
      arguments: {url: "https://example.com"}
      expect: {isError: true, text: {contains: title}}
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: ""}
      expect: {isError: true, text: {contains: title}}
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: Example, tags: null}
      expect: {isError: true, text: {contains: tags}}
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: Example, tags: '["demo"]'}
      expect: {isError: true, text: {contains: tags}}
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: Example, colour: red}
      expect: {isError: true, text: {contains: colour}}
    - tool: search_bookmarks
      arguments: {query: ""}
      expect: {structuredContent: {matches: []}}

- name: a corrupt file is reported and not overwritten
  files:
    bookmarks.json: '[{"url": '
  steps:
    - tool: save_bookmark
      arguments: {url: "https://example.com", title: Example}
      expect: &corrupt
        isError: true
        text: "The bookmarks file is corrupt. It was left as it is: repair or remove it."
    - tool: search_bookmarks
      arguments: {query: example}
      expect: *corrupt
