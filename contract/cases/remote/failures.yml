# yaml-language-server: $schema=../../../mcp_lockstep/schemas/case.schema.json
# Played by `check`, which stands in for the archive service. Those tagged `slow` wait for a release.
- name: archiving posts the URL once, with its key
  <<: &archive
    setup:
      - {tool: save_bookmark, arguments: {url: "https://example.com", title: Example}}
    tool: archive_bookmark
    arguments: {url: "https://example.com", idempotency_key: key-1}
  upstream: {status: 201, body: {id: 7}, delay: 0.05}
  expect: &archived {text: "Archived: https://example.com"}
  observe:
    requests: [{method: POST, path: /archive, body: {url: "https://example.com"}, headers: {idempotency-key: key-1}}]

- name: a write whose reply is lost is replayed, and has one effect
  <<: *archive
  upstream: [{fault: lose-reply}, {status: 200}]
  expect: *archived
  observe: {requests: {length: 2}, effects: 1}

- name: a rate limit is a tool error, and is not retried
  <<: *archive
  upstream: {status: 429, headers: {Retry-After: 60}}
  expect: {isError: true, text: {contains: is busy}}
  observe:
    requests: {length: 1}
    log: &failure_logged {contains: '"upstream_failure"', not: {regex: '"timeout"|"cancelled"'}}

- name: the internals of a failing service stay out of the answer
  <<: *archive
  upstream: {status: 500, body: "shard db-7 is on fire"}
  expect: {isError: true, text: {contains: is unavailable, not: {contains: db-7}}}
  observe: {effects: 0, log: *failure_logged}

- name: an outage is a tool error
  <<: *archive
  upstream: {status: 503}
  expect: {isError: true, text: {contains: is unavailable}}
  observe: {effects: 0, log: *failure_logged}

- name: malformed JSON is not taken for success
  <<: *archive
  upstream: {fault: malformed}
  expect: {isError: true, text: {contains: could not be read}}
  observe: {log: *failure_logged}

- name: a service that always closes mid-reply is tried twice, with one effect
  <<: *archive
  upstream: {fault: close}
  expect: {isError: true}
  observe: {requests: {length: 2}, effects: 1, log: *failure_logged}

- name: cancelling the call releases the upstream request
  <<: *archive
  interrupt: cancel
  env: &long_deadline {ARCHIVE_TIMEOUT_MS: "20000"}
  within: 10  # Half of the deadline, so that only the cancellation can release the request.
  observe:
    requests: {length: 1}
    log: {contains: '"cancelled"', not: {regex: '"timeout"|"upstream_failure"'}}

- name: a reply that stalls after one chunk ends at the deadline
  <<: &times_out
    <<: *archive
    tags: [slow]
    env: {ARCHIVE_TIMEOUT_MS: "1000"}
    within: 10
    expect: {isError: true, text: {contains: did not answer in time}}
    observe:
      open: 0
      log: {contains: '"timeout"', not: {regex: '"cancelled"|"upstream_failure"'}}
  upstream: {fault: stall}

- name: a reply that never begins ends at the deadline
  <<: *times_out
  upstream: {fault: hang}

- name: progress never extends the deadline
  <<: *times_out
  upstream: {fault: drip}

- name: SIGTERM lets a call in flight finish
  <<: *archive
  tags: [slow]
  interrupt: sigterm
  env: *long_deadline
  expect: *archived
  observe: {effects: 1}
