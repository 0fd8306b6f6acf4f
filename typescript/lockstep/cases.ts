// Reading case files. Their keys are explained in mcp_lockstep/schemas/case.schema.json.
import { existsSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import type { Cell, Config, Era, Subject } from "./config.ts";
import { loadContract } from "./contract.ts";
import { findCaseFiles } from "./discovery.ts";
import { Document, display } from "./documents.ts";
import { type Fields, member, type Pointer } from "./json.ts";
import { caseMistakes } from "./mistakes.ts";
import { type Ask, QUESTION_KINDS } from "./questions.ts";
import { suggestion } from "./spelling.ts";
import type { Seeds } from "./state.ts";

const KINDS = ["tool", "prompt", "resource", "complete", "subscribe"] as const;
type Kind = (typeof KINDS)[number];
// Only `mcp-lockstep check` has an issuer, a fake upstream and the server's process.
const CHECK_KEYS = ["as", "env", "upstream", "within", "interrupt", "together"];
const CHECK_OBSERVATIONS = ["log", "requests", "effects", "open"];

/** Some servers and eras. A missing list stands for all. */
// A file outside {scratch}, as a key or under `contains`. Only `check` sees those.
const OUTSIDE_SCRATCH = /(?:[{,]|"contains":)"(?:\.|~|\$TMPDIR)?\//;

interface Scope {
  readonly servers?: readonly string[];
  readonly eras?: readonly Era[];
}

export type Capture = string | { readonly path?: string; readonly regex: string; readonly type?: string };

interface Call {
  readonly arguments?: Fields;
  readonly expect?: Fields;
  readonly overrides?: readonly (Scope & { readonly expect: Fields })[];
  readonly complete?: Readonly<Partial<Record<"prompt" | "resource" | "argument" | "value", string>>>;
  readonly observe?: Fields;
  readonly capture?: Readonly<Record<string, Capture>>;
}

export interface Step extends Call {
  readonly kind: Kind;
  /** What the target is. */
  readonly subject: Subject;
  readonly asks: readonly Ask[];
  /** The name of the tool or prompt, or the resource's URI. */
  readonly target: string;
  readonly line: number;
  readonly setup: boolean;
}

export interface Case extends Scope {
  readonly name: string;
  readonly file: string;
  readonly seeds: Seeds;
  /** The names that its steps use as `${NAME}`. */
  readonly variables: readonly string[];
  readonly line: number;
  /** The set-up steps, then the others. */
  readonly steps: readonly Step[];
  readonly leftToCheck: boolean;
  /** Its calls were once made for real. */
  readonly recorded: boolean;
}

/** What lockstep.yml declares. A case may use no other name. */
type Names = Pick<Config, "servers" | "identities">;

export type WrittenStep = Call &
  Partial<Record<Exclude<Kind, "complete">, string>> & {
    as?: string;
    asks?: Record<string, Fields>[];
    together?: WrittenStep[];
  };
export type WrittenCase = WrittenStep &
  Scope &
  Seeds & {
    name?: string;
    tags?: string[];
    variables?: string[];
    setup?: WrittenStep[];
    steps?: WrittenStep[];
  };
export type Where = Pick<Cell, "server" | "era">;

export function loadCases(path: string, names: Names): Case[] {
  return findCaseFiles(path).flatMap((file) => {
    const document = new Document(file);
    const data = document.validated<WrittenCase | WrittenCase[]>("case");
    if (!Array.isArray(data)) return [readCase(document, data, [], names)];
    return data.map((entry, index) => readCase(document, entry, [index], names));
  });
}

export function applies(played: Case, cell: Cell): boolean {
  return covers(played, cell) && played.steps.every((step) => cell.offers(step.target, step.subject));
}

/** Why this runner must not make the case's calls, if one of them could change real data. */
export function whyUnsafe(played: Case, cell: Cell): string | undefined {
  if (cell.takesWrites || (cell.launcher && !played.recorded)) return undefined;
  const { lists, hidden } = loadContract(cell.contract);
  const readOnly = [...(lists.get("tools") ?? []), ...hidden]
    .filter((tool) => member(tool.annotations, "readOnlyHint") === true)
    .map((tool) => tool.name);
  if (played.steps.every((step) => step.kind !== "tool" || readOnly.includes(step.target))) return undefined;
  return played.recorded
    ? "its recorded writes are left to `mcp-lockstep check`, which closes the network for them"
    : "it may write, and only the gate runs this suite in a sandbox: use `bash test.sh`";
}

export function expectation(step: Step, where: Where): Fields {
  return (step.overrides?.find((override) => covers(override, where)) ?? step).expect ?? {};
}

function covers({ servers, eras }: Scope, { server, era }: Where): boolean {
  return (servers?.includes(server) ?? true) && (eras?.includes(era) ?? true);
}

function readSeeds(document: Document, { files = {}, modes = {}, copy = {} }: Seeds, at: Pointer): Seeds {
  const sources = Object.entries(copy).map(([target, source]) => {
    const path = resolve(dirname(document.name), source);
    if (Object.hasOwn(files, target))
      throw document.error([...at, "copy", target], "is also among the files");
    if (!existsSync(path)) throw document.error([...at, "copy", target], `there is no ${display(path)}`);
    return [target, path];
  });
  for (const name of Object.keys(modes).filter((each) => !Object.hasOwn(files, each))) {
    throw document.error(
      [...at, "modes", name],
      `is not among the files; ${suggestion(name, Object.keys(files))}`,
    );
  }
  return { files, modes, copy: Object.fromEntries(sources) };
}

function readCase(document: Document, entry: WrittenCase, at: Pointer, names: Names): Case {
  function checkName(section: keyof Names, name: string | undefined, place: Pointer): void {
    if (name === undefined || names[section].includes(name)) return;
    throw document.error(place, `'${name}' is not among the ${section}; ${suggestion(name, names[section])}`);
  }

  function checkServers({ servers = [] }: Scope, place: Pointer): void {
    for (const [index, name] of servers.entries()) checkName("servers", name, [...place, "servers", index]);
  }

  function readStep(step: WrittenStep, place: Pointer, setup = false): Step[] {
    if (step.together) return readSteps(step.together, [...place, "together"]);
    checkName("identities", step.as, [...place, "as"]);
    for (const [index, override] of (step.overrides ?? []).entries()) {
      checkServers(override, [...place, "overrides", index]);
    }
    const kind = KINDS.find((each) => each in step) as Kind;
    const named = { ...step, ...step.complete };
    const subject = named.tool ? "tool" : named.prompt ? "prompt" : "resource";
    const asks = (step.asks ?? []).flatMap((ask) =>
      QUESTION_KINDS.filter((each) => each in ask).map(
        (each) => ({ kind: each, expect: ask[each], answer: ask.answer }) as Ask,
      ),
    );
    return [
      {
        ...step,
        kind,
        subject,
        asks,
        target: (named[subject] ?? step.subscribe) as string,
        line: document.line([...place, kind]),
        setup,
      },
    ];
  }

  function readSteps(steps: WrittenStep[], place: Pointer, setup = false): Step[] {
    return steps.flatMap((step, index) => readStep(step, [...place, index], setup));
  }

  checkServers(entry, at);
  checkName("identities", entry.as, [...at, "as"]);
  const steps = [
    ...readSteps(entry.setup ?? [], [...at, "setup"], true),
    ...(entry.steps ? readSteps(entry.steps, [...at, "steps"]) : readStep(entry, at)),
  ];
  document.refuse(caseMistakes(entry, at));
  const parts = [entry, ...(entry.setup ?? []), ...(entry.steps ?? [])];
  const name = entry.name ?? `${steps.at(-1)?.target} (${basename(document.name)}:${document.line(at)})`;
  return {
    name,
    file: document.name,
    seeds: readSeeds(document, entry, at),
    variables: entry.variables ?? [],
    line: document.line(at),
    servers: entry.servers,
    eras: entry.eras,
    steps,
    recorded: entry.tags?.includes("recorded") || document.startsWith("# Recorded by "),
    leftToCheck:
      entry.tags?.includes("slow") ||
      parts.some(
        (part) =>
          CHECK_KEYS.some((key) => key in part) ||
          CHECK_OBSERVATIONS.some((key) => key in (part.observe ?? {})) ||
          OUTSIDE_SCRATCH.test(JSON.stringify([part.observe?.files, part.observe?.modes])),
      ),
  };
}
