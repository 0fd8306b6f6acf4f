# As wrapper-requests.yml, with servers on which nothing is tuned.
maps-requests:
  kind: wrapper
  npm: ["@modelcontextprotocol/server-google-maps@0.6.2"]
  env: {GOOGLE_MAPS_API_KEY: made-up-4f9a7c21d8e3}
  handlers: ["dist/index.js:168-172", "dist/index.js:195-199", "dist/index.js:222-232", "dist/index.js:260-264",
             "dist/index.js:292-298", "dist/index.js:327-334", "dist/index.js:359-365"]
  mutants: 10
figma-requests:
  kind: wrapper
  npm: [figma-mcp@0.1.4]
  env: {FIGMA_API_KEY: made-up-4f9a7c21d8e3}
  handlers: ["dist/index.cjs:19343-19355", "dist/index.cjs:19362-19370", "dist/index.cjs:19377-19414"]
  mutants: 10
