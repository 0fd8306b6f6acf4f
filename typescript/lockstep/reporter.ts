// A node:test reporter that masks every event and makes it inert, then hands it to the reporter that the
// query of this module's URL names: `reporter.ts?reporter=junit`.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { Readable, type Transform } from "node:stream";
import * as builtIn from "node:test/reporters";
import { pathToFileURL } from "node:url";
import { findConfig } from "./config.ts";
import { Document } from "./documents.ts";
import { Failure } from "./failure.ts";
import { inert, inertTree } from "./inert.ts";
import { isFields } from "./json.ts";
import { maskName, remember, rememberCommand, rememberVariable } from "./secrets.ts";

type Events = AsyncIterable<builtIn.TestEvent>;

export default async function* report(events: Events): AsyncIterable<string> {
  rememberConfig();
  const reporter = await load(new URL(import.meta.url).searchParams.get("reporter") ?? "spec");
  yield* Readable.from(inertEvents(events)).compose(reporter);
}

async function load(name: string): Promise<Transform> {
  const module = name.startsWith(".") ? pathToFileURL(resolve(name)).href : name;
  const reporter = Reflect.get(builtIn, name) ?? (await import(module)).default;
  // Node takes a class of stream, a stream or a generator function.
  return Object.hasOwn(reporter.prototype ?? {}, "constructor") ? new reporter() : reporter;
}

async function* inertEvents(events: Events): Events {
  for await (const event of events) {
    const data: unknown = event.data;
    if (isFields(data)) {
      if (typeof data.name === "string") data.name = inert(data.name, maskName);
      for (const key of ["message", "skip", "todo", "details"]) {
        if (key in data) data[key] = inertTree(data[key]);
      }
    }
    yield event;
  }
}

function rememberConfig(): void {
  let file: string | undefined;
  try {
    file = findConfig(process.cwd());
    rememberSettings("", new Document(file).data);
  } catch (error) {
    // The tests that need the file will report this. The others still run.
    if (!(error instanceof Failure)) throw error;
    if (file) rememberSettings("", readFileSync(file, "utf8"));
  }
}

function rememberSettings(key: string, value: unknown): void {
  if (Array.isArray(value) && (key === "command" || key === "reset")) rememberCommand(value.map(String));
  if (typeof value === "object" && value !== null) {
    for (const [name, child] of Object.entries(value)) rememberSettings(name, child);
  } else if (typeof value === "string") {
    const named = [...value.matchAll(/\$\{(\w+)\}/g)].map(([, name = ""]) => name);
    for (const name of key === "api_key_env" ? [value] : named)
      rememberVariable(name, process.env[name] ?? "");
    if (!/\{\w+\}/.test(value)) remember(key, value);
  }
}
