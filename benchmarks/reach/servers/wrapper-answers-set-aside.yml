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
  left_out:
    dist/index.js:354:26:constant: only the indentation of JSON changes
tavily-answers:
  kind: wrapper
  npm: [tavily-mcp@0.2.3]
  env: {TAVILY_API_KEY: made-up-4f9a7c21d8e3}
  flags: ["--cases={lists}/exchanges/tavily.yml"]
  handlers: ["build/index.js:365-370", "build/index.js:383-388", "build/index.js:392-397", "build/index.js:493-553"]
  mutants: 10
