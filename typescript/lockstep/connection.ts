// One server in one era, as a child process behind the SDK's stdio client.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import type { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { CaseClient, type Persona } from "./case-client.ts";
import { type Cell, environment } from "./config.ts";
import type { ListKind } from "./contract.ts";
import { Failure, messageOf } from "./failure.ts";
import { type Fields, isFields, listOf } from "./json.ts";
import { judge, type Outcome } from "./outcomes.ts";
import type { StepMethod } from "./playback.ts";
import { mask } from "./secrets.ts";
import { commandLine, freshen, type Seeds } from "./state.ts";

const MODERN = "2026-07-28";
const METHOD_NOT_FOUND = -32601;
const MOST_PAGES = 1000;
const STDERR_KEPT = 64 * 1024;
const STDERR_SHOWN = 2000;
// The log comes through another pipe than the answers.
const LOG_LAG_MS = 20;
const LOG_LINES_SHOWN = 15;
const LIBRARY_FRAME = /^\s+at .*(node_modules|node:)/;
const LISTS = {
  tools: "tools/list",
  prompts: "prompts/list",
  resources: "resources/list",
  resourceTemplates: "resources/templates/list",
} as const;

type Method = (typeof LISTS)[ListKind] | StepMethod;

// With its own class, the SDK asks for the era on a second process, and throws that one's stderr away.
class OneProcessTransport extends StdioClientTransport {}

/** A connection keeps the capabilities that opened it, and whatever it has subscribed to. */
function isPlain({ options = {}, listens }: Persona): boolean {
  return !listens && isDeepStrictEqual({ capabilities: {}, ...options }, { capabilities: {} });
}

export class Connection {
  /** The notifications since the state was fresh. */
  readonly heard: Fields[] = [];
  readonly #cell: Cell;
  #scratch?: string;
  #client?: CaseClient;
  #stderr = "";
  #stderrOfCase = "";
  /** A server that cannot start fails each test at once, not after a timeout each. */
  #deadOnArrival?: unknown;

  constructor(cell: Cell) {
    this.#cell = cell;
  }

  get scratch(): string {
    this.#scratch ??= mkdtempSync(join(tmpdir(), "lockstep-"));
    return this.#scratch;
  }

  /** A client that has proven the era, on fresh state with these files. */
  async fresh(seeds: Seeds = {}, persona: Persona = {}): Promise<Client> {
    if (this.#deadOnArrival) throw this.#deadOnArrival;
    const running = this.#client?.transport && this.#client.persona;
    if (this.#cell.restart || !running || !isPlain(running) || !isPlain(persona)) await this.#stop();
    freshen(this.#cell, this.scratch, seeds);
    this.heard.length = 0;
    try {
      this.#client ??= await this.#start(persona);
    } catch (error) {
      if (isPlain(persona) && !Object.keys({ ...seeds.files, ...seeds.copy }).length)
        this.#deadOnArrival = error;
      throw error;
    }
    this.#client.persona = persona;
    this.#stderrOfCase = "";
    return this.#client;
  }

  /** `tool` is the listed definition of the tool that is called. */
  async send(method: Method, params: Fields, tool?: Fields): Promise<Outcome> {
    try {
      if (!this.#client) throw new Error("the server is not running");
      return await this.#client.answerTo(method, params, tool);
    } catch (error) {
      await this.#stop(); // It may still be at work, and would write into the next case's state.
      return { noAnswer: this.#withStderr(messageOf(error)) };
    }
  }

  async list(kind: ListKind): Promise<Fields[]> {
    const entries: Fields[] = [];
    let params: Fields = {};
    for (let page = 0; page < MOST_PAGES; page++) {
      const outcome = await this.send(LISTS[kind], params);
      if ("error" in outcome && outcome.error.code === METHOD_NOT_FOUND) return entries;
      if (!("result" in outcome)) throw new Failure(`${LISTS[kind]}: ${judge({}, outcome)[0]}`);
      entries.push(...listOf(outcome.result[kind]).filter(isFields));
      if (outcome.result.nextCursor == null) return entries;
      params = { cursor: outcome.result.nextCursor };
    }
    throw new Failure(`${LISTS[kind]} did not end within ${MOST_PAGES} pages`);
  }

  /** For a report: the end of what the server has logged since the state was fresh, if anything. */
  async logged(): Promise<string[]> {
    await setTimeout(LOG_LAG_MS);
    const lines = mask(this.#stderrOfCase).trim().split("\n");
    const own = lines.filter((line) => line && !LIBRARY_FRAME.test(line)).slice(-LOG_LINES_SHOWN);
    return own.length ? ["logged meanwhile:", ...own.map((line) => `  ${line.slice(-300)}`)] : [];
  }

  async close(): Promise<void> {
    await this.#stop();
    if (this.#scratch) rmSync(this.#scratch, { recursive: true, force: true });
  }

  async #start(persona: Persona): Promise<CaseClient> {
    const { server, era, cwd, command, timeout, launcher = [] } = this.#cell;
    const own = commandLine(command, this.scratch);
    const sandbox = launcher.map((word) => (word === "{scratch}" ? this.scratch : word));
    const [program = "", ...args] = [...sandbox, own.command, ...own.args];
    const env = environment(this.#cell, this.scratch);
    const transport = new OneProcessTransport({ command: program, args, cwd, env, stderr: "pipe" });
    this.#stderr = "";
    transport.stderr?.on("data", (chunk) => {
      this.#stderr = (this.#stderr + chunk).slice(-STDERR_KEPT);
      this.#stderrOfCase = (this.#stderrOfCase + chunk).slice(-STDERR_KEPT);
    });
    const mode = era === "legacy" ? "legacy" : { pin: MODERN };
    const client = new CaseClient(persona, { versionNegotiation: { mode } }, this.heard, timeout * 1000);
    try {
      await client.connect(transport, { timeout: timeout * 1000 });
      if (client.getProtocolEra() !== era)
        throw new Error(`it speaks ${client.getNegotiatedProtocolVersion()}`);
      if (persona.listens) await client.hearEverything();
      return client;
    } catch (error) {
      await transport.close();
      throw new Failure(this.#withStderr(`${server} did not start in the ${era} era: ${messageOf(error)}`));
    }
  }

  async #stop(): Promise<void> {
    const client = this.#client;
    this.#client = undefined;
    await client?.close();
  }

  #withStderr(message: string): string {
    // Mask before cutting: half of a secret is not recognised later.
    const end = mask(this.#stderr).slice(-STDERR_SHOWN);
    return end ? `${message}\nThe end of the server's stderr:\n${end}` : message;
  }
}
