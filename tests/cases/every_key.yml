# For each format, a valid file that uses every key of its schema.
case:
  - name: every key
    tags: [smoke]
    variables: [A]
    servers: [one, two]
    eras: [legacy, modern]
    files: {a.txt: text}
    modes: {a.txt: "755"}
    copy: {b: "0.json"}
    env: {A: b}
    as: ann
    setup: &setup
      - {tool: a, arguments: {a: 1}, capture: {id: {path: text, regex: x, type: number}}, as: ann, upstream: {status: 200}}
      - {prompt: a}
      - {resource: "a:b"}
      - {subscribe: "a:b"}
      - &asked
        complete: {prompt: a, argument: a, value: a}
        asks:
          - {elicitation: {message: a}, answer: {action: accept, content: {a: 1}, _meta: {a: 1}}}
          - {sampling: {maxTokens: 1}, answer: {role: user, content: {type: text, text: a}, model: a, stopReason: a, _meta: {a: 1}}}
          - {roots: {}, answer: {roots: [{uri: "file:///a"}]}}
    steps: &steps
      - &step
        tool: a
        arguments: {a: 1}
        capture: {link: text}
        expect: {isError: false, text: a}
        overrides: [{servers: [one], eras: [legacy], expect: {error: {code: -32602}}}]
        as: ann
        within: 1
        interrupt: sigterm
        observe: {log: a, requests: [], effects: 0, open: 0, notifications: [], files: {a: b}, modes: {a: "755"}}
        upstream:
          when: {method: GET, path: /a, query: {a: b}, headers: {a: b}, body: a, host: a, form: {a: b}}
          status: 200
          headers: {a: b}
          body: a
          delay: 0
          fault: hang
      - together: [{prompt: a}, {resource: "a:b"}]
      - {subscribe: "a:b"}
      - {complete: {resource: "a:{b}", argument: b}}
      - *asked
  - *step
  - *asked
  - {subscribe: "a:b"}
  - {prompt: a}
  - {resource: "a:b"}

scenario:
  name: every key
  task: Help.
  system: Be brief.
  replies: [Go on.]
  servers: [one, two]
  eras: [legacy, modern]
  files: {a.txt: text}
  setup: *setup
  upstream: {status: 200}
  approve: [a]
  deny: [{tool: b, arguments: {a: 1}}]
  expect:
    calls: [{tool: a, arguments: {a: 1}, expect: {text: a}}]
    order: any
    never: [c]
    only: [d]
    asks: true
    max_retries: 1
    max_steps: 2
    read_back: *steps

lockstep:
  version: 1
  eras: [legacy]
  python: ["3.10"]
  node: ["24"]
  os: [macos]
  contract: a.json
  cases: cases
  timeout: 1
  limits: {shutdown_seconds: 1, body_bytes: 1, result_bytes: 1, result_tokens: 1, tool_list_tokens: 1}
  services:
    a: {use: postgresql, version: "17", setup: [a]}
    b: {command: [a, "{port}"], env: {A: b}}
  servers:
    one:
      command: [a, "{services.a.url}", "{services.b.port}"]
      cwd: .
      install: uv
      publish: true
      env: {A: b}
      eras: [modern]
      restart: false
      reset: [a]
      build: [a]
      sandbox: {connect: ["a:1"], read: [a]}
      http: {command: [a], env: {A: b}, path: /a, proxy: a.conf}
      auth: {env: {A: "{issuer}"}, scopes: [a]}
      upstream: {env: {A: "{upstream}"}, idempotency_header: A, openapi: api.yml}
    two: {url: "http://127.0.0.1:1/mcp", headers: {A: b}, sse: true, ca_file: a.pem}
    three: {command: [a], runtime: node, contract: b.json, cases: more}
  sandbox: {connect: ["a:1"], read: [a]}
  tools: {a: {servers: [one]}}
  prompts: {a: {servers: [one]}}
  resources: {"a:b": {servers: [one]}}
  compare: {allow: [a], calls: 1}
  generate: {allow: [a], seed: 1}
  rules: {a: {level: error, reason: a}}
  waivers: [{rule: a, reason: a, server: one, era: legacy, transport: http, tool: a, path: a}]
  identities: {ann: {subject: a, scopes: [a], claims: {a: b}, contract: a.json}}
  conformance: {expected_failures: [{scenario: a, check: a, server: one, era: legacy, reason: a}]}
  smoke: {url: "http://127.0.0.1:1/mcp", transport: sse, headers: {A: b}, auth: true, server: one, identity: ann, ca_file: a.pem}
  agent: {base_url: "http://127.0.0.1:1/v1", model: a, api_key_env: A, reasoning_effort: low, scenarios: a, runs: 1, threshold: 1}
