// `npm test`. By itself, `node --test` passes when its glob matches nothing, and prints secrets.
// As `run.ts?reporter=junit`, this module is also the reporter that masks every event for the one named.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { Readable, type Transform } from "node:stream";
import * as builtIn from "node:test/reporters";
import { pathToFileURL } from "node:url";
import { Engine, type Fields } from "./engine.ts";

type Events = AsyncIterable<builtIn.TestEvent>;

const REPORTER = "--test-reporter";
const DEFAULT_REPORTER =
  process.stdout.isTTY || Number.parseInt(process.versions.node, 10) >= 23 ? "spec" : "tap";
const TEXT_FIELDS = ["message", "skip", "todo", "details"];
const wrappedReporter = new URL(import.meta.url).searchParams.get("reporter");

export default async function* report(events: Events): AsyncIterable<string> {
  yield* Readable.from(sanitized(events)).compose(await loadReporter(wrappedReporter ?? "spec"));
}

async function loadReporter(name: string): Promise<Transform> {
  const module = name.startsWith(".") ? pathToFileURL(resolve(name)).href : name;
  const reporter = Reflect.get(builtIn, name) ?? (await import(module)).default;
  // Node takes a class of stream, a stream or a generator function.
  return Object.hasOwn(reporter.prototype ?? {}, "constructor") ? new reporter() : reporter;
}

async function* sanitized(events: Events): Events {
  const engine = new Engine();
  for await (const event of events) {
    const data = (event.data ?? {}) as Fields;
    const fields = Object.fromEntries(
      TEXT_FIELDS.filter((key) => key in data).map((key) => [key, data[key]]),
    );
    const [safeFields, [name]] = await engine.sanitize(
      fields,
      typeof data.name === "string" ? [data.name] : [],
    );
    Object.assign(data, safeFields, name === undefined ? {} : { name });
    yield event;
  }
  await engine.close();
}

/** The flags, with each reporter (Node's default, if they name none) behind `report`. */
function withMaskingReporters(flags: string[]): string[] {
  const masking = (name: string) => `${import.meta.url}?reporter=${encodeURIComponent(name)}`;
  const changed = flags.map((flag, index) => {
    if (flags[index - 1] === REPORTER) return masking(flag);
    return flag.startsWith(`${REPORTER}=`) ? `${REPORTER}=${masking(flag.slice(REPORTER.length + 1))}` : flag;
  });
  const named = [...flags, ...(process.env.NODE_OPTIONS ?? "").split(" ")];
  if (named.some((flag) => flag.split("=")[0] === REPORTER)) return changed;
  return [`${REPORTER}=${masking(DEFAULT_REPORTER)}`, ...changed];
}

function runTests(): number {
  const files = readdirSync("test", { recursive: true, encoding: "utf8" })
    .filter((name) => name.endsWith(".test.ts"))
    .map((name) => join("test", name));
  if (!files.length) {
    console.error("No file matches test/**/*.test.ts");
    return 1;
  }
  const flags = withMaskingReporters(process.argv.slice(2));
  return spawnSync(process.execPath, ["--test", ...flags, ...files], { stdio: "inherit" }).status ?? 1;
}

if (wrappedReporter === null) process.exitCode = runTests();
