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
figma-answers:
  kind: wrapper
  npm: [figma-mcp@0.1.4]
  data: "@figma/rest-api-spec@0.33.0"
  env: {FIGMA_API_KEY: made-up-4f9a7c21d8e3}
  flags: ["--openapi={data}/openapi/openapi.yaml"]
  handlers: ["dist/index.cjs:19356-19361", "dist/index.cjs:19371-19376", "dist/index.cjs:19539-19640"]
  mutants: 10
  left_out:
    dist/index.cjs:19373:5:dropped-statement: by the OpenAPI document, `err` is null in every success
    dist/index.cjs:19591:5:dropped-statement: the next line fails too, so only the wording of the error changes
    dist/index.cjs:19614:42:constant: only the indentation of JSON changes
    dist/index.cjs:19625:42:constant: only the indentation of JSON changes
    dist/index.cjs:19636:42:constant: only the indentation of JSON changes
