// What this runner needs of lockstep.yml.
import { existsSync, lstatSync, readdirSync, realpathSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { KEYS, loadContract, SUBJECT_OF } from "./contract.ts";
import { Document, display, type Mistakes } from "./documents.ts";
import { Failure } from "./failure.ts";
import { member, type Pointer, values } from "./json.ts";
import { remember, rememberVariable } from "./secrets.ts";
import { likelyMeant, suggestion } from "./spelling.ts";

export type Era = "legacy" | "modern";
export type Subject = "tool" | "prompt" | "resource";

const SUBJECTS: readonly Subject[] = ["tool", "prompt", "resource"];

/** One server in one era. */
export interface Cell {
  readonly server: string;
  readonly era: Era;
  readonly cwd: string;
  readonly contract: string;
  readonly cases: string;
  readonly command: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly restart: boolean;
  readonly reset: readonly string[];
  /** The words that start the server in its sandbox, if there is one. Undefined unless the gate runs this suite. */
  readonly launcher: readonly string[] | undefined;
  /** Whether its owner has said where its state lies, or has turned the sandbox off. */
  readonly takesWrites: boolean;
  /** In seconds. */
  readonly timeout: number;
  offers(name: string, subject: Subject): boolean;
}

export interface Config {
  readonly servers: readonly string[];
  readonly identities: readonly string[];
  /** Those of the servers that run in this project's folder. */
  readonly cells: readonly Cell[];
  /** Throws a Failure if the file names a tool, prompt or resource that no contract holds. */
  checkNames(): void;
}

type Scopes = Record<string, { servers: string[] }>;

interface File {
  eras?: Era[];
  contract?: string;
  cases?: string;
  timeout?: number;
  sandbox?: unknown;
  identities?: Record<string, { contract?: string }>;
  generate?: { allow?: string[] };
  compare?: { allow?: string[] };
  tools?: Scopes;
  prompts?: Scopes;
  resources?: Scopes;
  servers: Record<
    string,
    Partial<Pick<Cell, "cwd" | "contract" | "cases" | "command" | "env" | "restart" | "reset">> & {
      eras?: Era[];
      sandbox?: unknown;
    }
  >;
}

export function loadConfig(project: string): Config {
  const path = findConfig(resolve(project));
  const document = new Document(path);
  const file = document.validated<File>("lockstep");
  const fromRoot = (name: string) => resolve(dirname(path), name);
  const contractOf = (entry?: { contract?: string }) =>
    fromRoot(entry?.contract ?? file.contract ?? "contract/tools.contract.json");
  const contracts = [file.servers, file.identities ?? {}].flatMap(Object.values).map(contractOf);
  document.refuse(serverMistakes(file));
  const cwd = realpathSync(project);
  const launchers: Record<string, string[]> = JSON.parse(process.env.MCP_LOCKSTEP_LAUNCHERS ?? "{}");
  const cells = Object.entries(file.servers).flatMap(([server, entry]) => {
    const { command, env = {}, restart = true, reset = [], eras = file.eras } = entry;
    const folder = fromRoot(entry.cwd ?? "");
    if (!command || !existsSync(folder) || realpathSync(folder) !== cwd) return [];
    if (!eras) throw document.error([], `declare the eras of ${server}, as in \`eras: [legacy, modern]\``);
    const contract = contractOf(entry);
    const sharing = Object.keys(file.servers).filter((name) => contractOf(file.servers[name]) === contract);
    const offers = (name: string, subject: Subject) => {
      const owners = ownersOf(file, name, subject).filter((each) => sharing.includes(each));
      return !owners.length || owners.includes(server);
    };
    return eras.map((era) => ({
      server,
      era,
      cwd,
      contract,
      cases: fromRoot(entry.cases ?? file.cases ?? "contract/cases"),
      command,
      env,
      restart,
      reset,
      launcher: launchers[server],
      takesWrites:
        (entry.sandbox ?? file.sandbox) === false ||
        reset.length > 0 ||
        [...command, ...Object.values(env)].some((text) => text.includes("{scratch}")),
      timeout: file.timeout ?? 30,
      offers,
    }));
  });
  if (!cells.length) throw document.error(["servers"], `no server with a command has ${cwd} as its cwd`);
  return {
    servers: Object.keys(file.servers),
    identities: Object.keys(file.identities ?? {}),
    cells: narrowed(cells),
    checkNames: () => document.refuse(nameMistakes(file, [...new Set(contracts)])),
  };
}

/** Fills in `{scratch}`, `${NAME}` from the environment, and `{$}`, a plain dollar sign. Other braces stay. */
export function expand(text: string, scratch: string): string {
  return text.replace(/\$\{([A-Za-z_]\w*)\}|\{scratch\}|\{\$\}/g, (whole, name?: string) => {
    if (whole === "{$}") return "$";
    const value = name ? process.env[name] : scratch;
    if (value === undefined)
      throw new Failure(`a server's settings name ${whole}, which is not set in the environment`);
    return name ? rememberVariable(name, value) : value;
  });
}

export function environment(cell: Cell, scratch: string): Record<string, string> {
  return Object.fromEntries(
    Object.entries(cell.env).map(([name, value]) => [name, remember(name, expand(value, scratch))]),
  );
}

/** The `{name}`s that would reach the server as they are, and are one slip away from one of these. */
export function* misspeltPlaceholders(settings: unknown, at: Pointer, names: readonly string[]): Mistakes {
  for (const [pointer, value] of values(settings, at)) {
    if (typeof value !== "string") continue;
    for (const [, name = ""] of value.matchAll(/(?<!\$)\{(\w+)\}/g)) {
      const meant = likelyMeant(name, names);
      if (meant) yield [pointer, `{${name}} is not filled in; did you mean {${meant}}?`];
    }
  }
}

/** A URI without an entry of its own follows the templates that stand for it. */
function ownersOf(file: File, name: string, subject: Subject): string[] {
  const scopes = Object.entries(file[`${subject}s`] ?? {});
  const own = scopes.filter(([key]) => key === name);
  const fitting = own.length || subject !== "resource" ? own : scopes.filter(([key]) => standsFor(key, name));
  return fitting.flatMap(([, { servers }]) => servers);
}

/** A plain `{name}` covers part of one path segment; any other expression, such as `{+path}`, any text. */
export function standsFor(template: string, uri: string): boolean {
  const parts = template.split(/(\{[^{}]*\})/).map((part, index) => {
    if (index % 2) return /^\{\w[^*]*\}$/.test(part) ? "[^/?#]*" : ".*";
    return part.replace(/\W/g, "\\$&");
  });
  return new RegExp(`^${parts.join("")}$`, "s").test(uri);
}

function* serverMistakes(file: File): Mistakes {
  const { servers } = file;
  const declared = Object.keys(servers);
  for (const subject of SUBJECTS) {
    for (const [scoped, scope] of Object.entries(file[`${subject}s`] ?? {})) {
      for (const [index, name] of scope.servers.entries()) {
        if (declared.includes(name)) continue;
        yield [
          [`${subject}s`, scoped, "servers", index],
          `'${name}' is not among the servers; ${suggestion(name, declared)}`,
        ];
      }
    }
  }
  for (const [name, server] of Object.entries(servers)) {
    for (const key of ["command", "env", "reset"]) {
      yield* misspeltPlaceholders(member(server, key), ["servers", name, key], ["scratch"]);
    }
  }
}

function* nameMistakes(file: File, contracts: readonly string[]): Mistakes {
  const named: [Subject, string, Pointer][] = [];
  for (const subject of SUBJECTS) {
    for (const name of Object.keys(file[`${subject}s`] ?? {}))
      named.push([subject, name, [`${subject}s`, name]]);
  }
  for (const key of ["generate", "compare"] as const) {
    for (const [index, name] of (file[key]?.allow ?? []).entries())
      named.push(["tool", name, [key, "allow", index]]);
  }
  if (!named.length) return;
  const known = { tool: new Set<string>(), prompt: new Set<string>(), resource: new Set<string>() };
  for (const { lists, hidden } of contracts.filter(existsSync).map(loadContract)) {
    for (const [kind, entries] of [...lists, ["tools", hidden] as const]) {
      for (const entry of entries) known[SUBJECT_OF[kind]].add(String(entry[KEYS[kind]]));
    }
  }
  for (const [subject, name, at] of named) {
    const names = [...known[subject]].sort();
    if (!names.includes(name)) yield [at, `there is no ${subject} '${name}'; ${suggestion(name, names)}`];
    else if (subject === "resource") {
      for (const other of names.filter((each) => !member(file.resources, each) && standsFor(name, each)))
        yield [at, `'${name}' also fits '${other}'; list that here too, with its own servers`];
    }
  }
}

function isMisnamed(name: string): boolean {
  const [, stem = "", suffix = ""] = /^\.?([^.]*)\.(.*?)(?:\.txt)?$/.exec(name.toLowerCase()) ?? [];
  const isYaml = /^ya?ml$/.test(suffix) || likelyMeant(suffix, ["yml", "yaml"]);
  return Boolean(isYaml && (stem === "lockstep" || likelyMeant(stem, ["lockstep"], true)));
}

export function findConfig(start: string): string {
  for (let folder = start; ; folder = dirname(folder)) {
    const path = join(folder, "lockstep.yml");
    if (lstatSync(path, { throwIfNoEntry: false })) return path;
    const misnamed = existsSync(folder) && readdirSync(folder).find(isMisnamed);
    if (misnamed)
      throw new Failure(`${display(join(folder, misnamed))}: is not read; rename it to lockstep.yml`);
    if (existsSync(join(folder, ".git")) || folder === dirname(folder)) {
      throw new Failure(`no lockstep.yml in ${start} or above it`);
    }
  }
}

function narrowed(cells: Cell[]): Cell[] {
  const era = process.env.MCP_PROTOCOL_ERA;
  if (!era) return cells;
  if (era !== "legacy" && era !== "modern") {
    throw new Failure(`MCP_PROTOCOL_ERA is '${era}'; it must be 'legacy' or 'modern'`);
  }
  const kept = cells.filter((cell) => cell.era === era);
  if (!kept.length)
    throw new Failure(`MCP_PROTOCOL_ERA is '${era}', but lockstep.yml declares only ${cells[0]?.era}`);
  return kept;
}
