# Servers that wrap an API, with no set-up but a made-up key. The mutants are in the lines that build a request.
# The choice of those lines, and the reasons under `left_out`, are model-labelled.
github-requests:
  kind: wrapper
  npm: ["@modelcontextprotocol/server-github@2025.4.8"]
  env: {GITHUB_PERSONAL_ACCESS_TOKEN: made-up-4f9a7c21d8e3}
  handlers:
    - dist/common/utils.js:11-35
    - dist/operations/files.js:53-58
    - dist/operations/files.js:80-90
    - dist/operations/issues.js:48-80
    - dist/operations/pulls.js:162-178
    - dist/operations/pulls.js:188-203
    - dist/operations/commits.js
    - dist/operations/search.js
  mutants: 14
sentry-requests:
  kind: wrapper
  pypi: [mcp-server-sentry==0.6.2, mcp<2]
  env: {SENTRY_TOKEN: made-up-4f9a7c21d8e3}
  handlers: ["mcp_server_sentry/server.py:87-90", "mcp_server_sentry/server.py:146-150", "mcp_server_sentry/server.py:159-162"]
  mutants: 6
figma-requests:
  kind: wrapper
  npm: [figma-mcp@0.1.4]
  env: {FIGMA_API_KEY: made-up-4f9a7c21d8e3}
  handlers: ["dist/index.cjs:19343-19355", "dist/index.cjs:19362-19370", "dist/index.cjs:19377-19414"]
  mutants: 10
