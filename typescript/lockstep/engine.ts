// The engine, as a child process that answers JSON lines. It loads and judges the cases, prepares each
// server's state and sandbox, and masks secrets. Its end is mcp_lockstep/suites/node_session.py.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import type { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { ClientCapabilities } from "@modelcontextprotocol/client";
import type { StdioServerParameters } from "@modelcontextprotocol/client/stdio";

export type Fields = Record<string, unknown>;
export type Era = "legacy" | "modern";
export type ListKind = "tools" | "prompts" | "resources" | "resourceTemplates";
export type Outcome = { result: Fields } | { error: Fields } | { noAnswer: string };

/** One server in one era. The timeout is in seconds. */
export type Cell = { id: number; server: string; era: Era; revision: string; timeout: number };

export interface Case {
  readonly index: number;
  readonly name: string;
  readonly skip: string | false;
  readonly capabilities: ClientCapabilities;
  /** Its client asks for every notification that a server sends only on request. */
  readonly listens: boolean;
  /** It has files of its own, which may keep the server from starting. */
  readonly seeded: boolean;
}

/** What the engine does for one cell. An action rejects with the message for a failed test. */
export interface CellActions {
  cases(given: object): { cases: Case[]; notes: string[] };
  keep(given: { case?: number }): boolean;
  prepare(given: { case?: number }): { scratch: string; launch: StdioServerParameters };
  started(given: object): null;
  lists(given: object): ListKind[];
  contract(given: { listed: Record<string, Fields[]> }): null;
  next(given: object): { method: string; params: Fields; target: string; list: ListKind | null } | null;
  listed(given: { names: string[] }): null;
  answer(given: { method: string; params: Fields }): Fields | null;
  judge(given: { outcome: Outcome; heard: Fields[] }): boolean;
  refused(given: { method: string; outcome: Outcome }): never;
}

/** An error that is shown without a stack, which would only list this runner's own frames. */
export class Failure extends Error {
  constructor(message: string) {
    super(message);
    this.stack = message;
  }
}

type Answer = { result: unknown } | { error: string };

export class Engine {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #waiting: ((answer: Answer) => void)[] = [];
  readonly #ended: Promise<void>;
  #failure?: Answer;

  constructor() {
    const [program = "", ...words] = engineCommand();
    this.#child = spawn(program, [...words, "suite"]);
    let log = "";
    this.#child.stderr.setEncoding("utf8").on("data", (text) => {
      log += text;
      process.stderr.write(text);
    });
    this.#child.stdin.on("error", () => {}); // The end of the process is reported below.
    createInterface(this.#child.stdout).on("line", (line) => {
      this.#waiting.shift()?.(JSON.parse(line));
      this.#keepAlive(this.#waiting.length > 0);
    });
    this.#ended = once(this.#child, "close")
      .then(([code, signal]) => `ended with ${code ?? signal}\n${log.slice(-2000)}`)
      .catch((error) => `did not start: ${error.message}`)
      .then((cause) => {
        this.#failure = { error: `mcp-lockstep, which this suite needs, ${cause}`.trim() };
        for (const resolve of this.#waiting.splice(0)) resolve(this.#failure);
      });
  }

  async ask<Result>(action: string, given: object): Promise<Result> {
    const answer =
      this.#failure ??
      (await new Promise<Answer>((resolve) => {
        this.#child.stdin.write(`${JSON.stringify([action, given])}\n`);
        this.#waiting.push(resolve);
        this.#keepAlive(true);
      }));
    if ("error" in answer) throw new Failure(answer.error);
    return answer.result as Result;
  }

  /** Masks every text in a value, such as an error, and escapes what could steer a terminal or a CI runner. */
  async sanitize<Value>(value: Value, moreNames: string[] = []): Promise<[Value, string[]]> {
    const [texts, names] = [new Set<string>(), new Set(moreNames)];
    const collect = (into: Set<string>) => (text: string) => into.add(text) && text;
    rewrite(value, collect(texts), collect(names));
    const [safeTexts, safeNames] = await this.ask<[string[], string[]]>("sanitize", {
      texts: [...texts],
      names: [...names],
    });
    const replace = (from: Set<string>, to: string[]) => {
      const safe = new Map([...from].map((text, index) => [text, to[index]]));
      return (text: string) => safe.get(text) ?? text;
    };
    const safeName = replace(names, safeNames);
    return [rewrite(value, replace(texts, safeTexts), safeName) as Value, moreNames.map(safeName)];
  }

  /** Ends the engine, which first removes all that it has made. */
  async close(): Promise<void> {
    this.#keepAlive(true);
    this.#child.stdin.end();
    await this.#ended;
  }

  /** An idle engine must not keep the test process running. It ends when its stdin closes. */
  #keepAlive(wanted: boolean): void {
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, ...([stdin, stdout, stderr] as Socket[])]) {
      if (wanted) handle?.ref();
      else handle?.unref();
    }
  }
}

function engineCommand(): string[] {
  if (process.env.MCP_LOCKSTEP_ENGINE) return JSON.parse(process.env.MCP_LOCKSTEP_ENGINE);
  const root = join(import.meta.dirname, "../..");
  // On Windows, a bare `bash` may be that of WSL.
  if (process.platform === "win32")
    return ["python", join(root, "mcp_lockstep/gate/__main__.py"), "mcp-lockstep"];
  return ["bash", join(root, "test.sh"), "mcp-lockstep"];
}

type Rewriter = (text: string) => string;

/** Replaces each text and each key in a value. Objects change in place. */
function rewrite(node: unknown, text: Rewriter, name: Rewriter, seen = new Set<object>()): unknown {
  if (typeof node === "string") return text(node);
  if (typeof node !== "object" || node === null || seen.has(node) || ArrayBuffer.isView(node)) return node;
  seen.add(node);
  if (node instanceof Map) return new Map(rewrite([...node], text, name, seen) as [unknown, unknown][]);
  if (node instanceof Set) return new Set(rewrite([...node], text, name, seen) as unknown[]);
  for (const key of Object.getOwnPropertyNames(node)) {
    const value: unknown = Reflect.get(node, key);
    const [newKey, newValue] = [name(key), rewrite(value, text, name, seen)];
    if (newKey !== key) {
      Reflect.deleteProperty(node, key);
      Reflect.set(node, newKey, newValue);
    } else if (!Object.is(newValue, value)) Reflect.defineProperty(node, key, { value: newValue });
  }
  return node;
}
