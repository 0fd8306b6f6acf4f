# As wrapper-answers.yml, with servers on which nothing is tuned.
maps-answers:
  kind: wrapper
  npm: ["@modelcontextprotocol/server-google-maps@0.6.2"]
  env: {GOOGLE_MAPS_API_KEY: made-up-4f9a7c21d8e3}
  flags: ["--cases={lists}/exchanges/maps.yml"]
  # Without the wording of each error, which is no behaviour.
  handlers: ["dist/index.js:173-174", "dist/index.js:180-194", "dist/index.js:200-201", "dist/index.js:207-221",
             "dist/index.js:233-234", "dist/index.js:240-259", "dist/index.js:265-266", "dist/index.js:272-291",
             "dist/index.js:299-300", "dist/index.js:306-326", "dist/index.js:335-336", "dist/index.js:342-358",
             "dist/index.js:366-367", "dist/index.js:373-395"]
  mutants: 10
figma-answers:
  kind: wrapper
  npm: [figma-mcp@0.1.4]
  data: "@figma/rest-api-spec@0.33.0"
  env: {FIGMA_API_KEY: made-up-4f9a7c21d8e3}
  flags: ["--openapi={data}/openapi/openapi.yaml"]
  handlers: ["dist/index.cjs:19356-19361", "dist/index.cjs:19371-19376", "dist/index.cjs:19539-19640"]
  mutants: 10
