// Asks the replay server for each answer, and prints by era why the client refused it, or null.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";

const [project, file, command, ...args] = process.argv.slice(2);
const require = createRequire(`${project}/`);
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const DROPPED = "dropped the answer";
const ASK = {
  "tools/call": (client, name) => client.callTool({ name, arguments: {} }),
  "prompts/get": (client, name) => client.getPrompt({ name }),
  "resources/read": (client, name) => client.readResource({ uri: `test:${name}` }),
  "tools/list": (client, cursor) => client.listTools({ cursor }),
  "prompts/list": (client, cursor) => client.listPrompts({ cursor }),
  "resources/list": (client, cursor) => client.listResources({ cursor }),
  "resources/templates/list": (client, cursor) => client.listResourceTemplates({ cursor }),
  "completion/complete": (client, name) =>
    client.complete({ ref: { type: "ref/prompt", name }, argument: { name: "a", value: "" } }),
};

async function connect(mode) {
  const client = new Client({ name: "oracle", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport({ command, args }));
  await client.listTools();
  return client;
}

async function refusal(client, { method, name }) {
  let verdict = DROPPED;
  const asked = ASK[method](client, name).then(
    () => (verdict = null),
    (error) => (verdict = error.message),
  );
  await Promise.race([asked, setTimeout(1000, null, { ref: false })]);
  // The server answers in order, so after later answers this one has come or is lost.
  for (let round = 0; round < 3 && verdict === DROPPED; round++) await client.getPrompt({ name: "barrier" });
  return verdict;
}

const answers = JSON.parse(readFileSync(file, "utf8"));
const verdicts = { legacy: {}, modern: {} };
for (const [era, mode] of Object.entries({ legacy: "legacy", modern: { pin: "2026-07-28" } })) {
  const client = await connect(mode);
  for (const answer of answers.filter((each) => each.eras.includes(era))) {
    verdicts[era][answer.name] = await refusal(client, answer);
  }
  await client.close();
}
console.log(JSON.stringify(verdicts));
