# As wrapper-requests.yml, with servers on which nothing is tuned.
maps-requests:
  kind: wrapper
  npm: ["@modelcontextprotocol/server-google-maps@0.6.2"]
  env: {GOOGLE_MAPS_API_KEY: made-up-4f9a7c21d8e3}
  handlers: ["dist/index.js:168-172", "dist/index.js:195-199", "dist/index.js:222-232", "dist/index.js:260-264",
             "dist/index.js:292-298", "dist/index.js:327-334", "dist/index.js:359-365"]
  mutants: 10
tavily-requests:
  kind: wrapper
  npm: [tavily-mcp@0.2.3]
  env: {TAVILY_API_KEY: made-up-4f9a7c21d8e3}
  handlers: ["build/index.js:19-24", "build/index.js:36-42", "build/index.js:325-364", "build/index.js:372-382",
             "build/index.js:420-425", "build/index.js:440-443", "build/index.js:458-461", "build/index.js:476-479"]
  mutants: 10
