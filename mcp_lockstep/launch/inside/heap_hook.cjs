// Loaded into a Node server on HTTP through NODE_OPTIONS. A request with the header gets the bytes in use back.
"use strict";

const HEADER = "x-lockstep-heap";

require("node:diagnostics_channel").subscribe("http.server.request.start", ({ request, response }) => {
  if (!request.headers[HEADER]) return;
  require("node:v8").setFlagsFromString("--expose-gc");
  require("node:vm").runInNewContext("gc")();
  const { heapUsed, external } = process.memoryUsage();
  response.setHeader(HEADER, heapUsed + external);
});
