# The same servers with an OpenAPI document, or one exchange for each tool. The mutants are in the lines that
# handle an answer. The choice of those lines, and the reasons under `left_out`, are model-labelled.
github-answers:
  kind: wrapper
  npm: ["@modelcontextprotocol/server-github@2025.4.8"]
  data: "@octokit/openapi@20.0.0"
  env: {GITHUB_PERSONAL_ACCESS_TOKEN: made-up-4f9a7c21d8e3}
  flags: ["--openapi={data}/generated/api.github.com.json"]
  handlers:
    - dist/common/utils.js:4-10
    - dist/common/utils.js:36-40
    - dist/operations/files.js:59-64
    - dist/operations/files.js:71-74
  mutants: 10
sentry-answers:
  kind: wrapper
  pypi: [mcp-server-sentry==0.6.2, mcp<2]
  env: {SENTRY_TOKEN: made-up-4f9a7c21d8e3}
  flags: ["--cases={lists}/exchanges/sentry.yml"]
  handlers:
    - mcp_server_sentry/server.py:30-54
    - mcp_server_sentry/server.py:109-139
    - mcp_server_sentry/server.py:151-156
    - mcp_server_sentry/server.py:163-181
  mutants: 10
