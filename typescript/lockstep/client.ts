// One server in one era, as a child process behind the SDK's stdio client.
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import {
  type CallToolRequest,
  Client,
  type ClientOptions,
  ProtocolError,
  type StandardSchemaV1,
  type Tool,
} from "@modelcontextprotocol/client";
import { StdioClientTransport, type StdioServerParameters } from "@modelcontextprotocol/client/stdio";
import {
  type Case,
  type Cell,
  type CellActions,
  type Engine,
  Failure,
  type Fields,
  type ListKind,
  type Outcome,
} from "./engine.ts";

const METHOD_NOT_FOUND = -32601;
const MOST_PAGES = 1000;
const LOG_KEPT = 64 * 1024;
const GLANCE_MS = 20;
const LOG_LEVEL = "io.modelcontextprotocol/logLevel";
const QUESTIONS = {
  elicitation: "elicitation/create",
  sampling: "sampling/createMessage",
  roots: "roots/list",
} as const;
const ANY_RESULT: StandardSchemaV1<Fields> = {
  "~standard": { version: 1, vendor: "lockstep", validate: (value) => ({ value: value as Fields }) },
};

// With its own class, the SDK asks for the era on a second process, and throws that one's stderr away.
class OneProcessTransport extends StdioClientTransport {}

export class Connection {
  readonly cell: Cell;
  scratch = "";
  readonly #engine: Engine;
  readonly #timeout: number;
  #client?: Client;
  /** The running client has no capability or subscription, so the next test can use it too. */
  #isPlain = false;
  #case?: Case;
  /** The notifications, and the server's stderr, since the state was fresh. */
  #heard: Fields[] = [];
  #log = "";
  /** A server that cannot start fails each test at once, not after a timeout each. */
  #startFailure?: Failure;
  /** `callTool` refuses a result with the same class of error as a server's. */
  #lastFromServer?: unknown;

  constructor(engine: Engine, cell: Cell) {
    this.#engine = engine;
    this.cell = cell;
    this.#timeout = cell.timeout * 1000;
  }

  ask<Action extends keyof CellActions>(action: Action, given: Parameters<CellActions[Action]>[0]) {
    return this.#engine.ask<ReturnType<CellActions[Action]>>("cell", {
      cell: this.cell.id,
      action,
      ...given,
    });
  }

  /** A client that has proven the era, on fresh state. */
  async fresh(options: ClientOptions = {}, forCase?: Case): Promise<Client> {
    if (this.#startFailure) throw this.#startFailure;
    const isPlain =
      !forCase?.listens && isDeepStrictEqual({ capabilities: {}, ...options }, { capabilities: {} });
    [this.#case, this.#heard, this.#log] = [forCase, [], ""];
    const running = isPlain && this.#isPlain && this.#client?.transport && this.#client;
    if (running && (await this.ask("keep", { case: forCase?.index }))) return running;
    await this.stop();
    const { scratch, launch } = await this.ask("prepare", { case: forCase?.index });
    [this.scratch, this.#isPlain] = [scratch, isPlain];
    try {
      this.#client = await this.#start(launch, options);
    } catch (error) {
      const { server, era } = this.cell;
      const failure = await this.#withLog(`${server} did not start in the ${era} era: ${messageOf(error)}`);
      if (isPlain && !forCase?.seeded) this.#startFailure = failure;
      throw failure;
    }
    await this.ask("started", {});
    return this.#client;
  }

  async checkContract(): Promise<void> {
    const kinds = await this.ask("lists", {});
    await this.fresh();
    const listed: Record<string, Fields[]> = {};
    try {
      for (const kind of kinds) listed[kind] = await this.#list(kind);
    } catch (error) {
      throw await this.#withLog(messageOf(error));
    }
    await this.ask("contract", { listed });
  }

  /** Rejects at the first step that does not go as expected. */
  async runCase(ofCase: Case): Promise<void> {
    await this.fresh({ capabilities: ofCase.capabilities }, ofCase);
    try {
      for (let step = await this.ask("next", {}); step; step = await this.ask("next", {})) {
        const { method, params, target, list } = step;
        const listed = list ? await this.#list(list) : [];
        await this.ask("listed", { names: listed.map(({ name }) => String(name)) });
        const tool = listed.find(({ name }) => name === target) as Tool | undefined;
        const outcome = await this.#outcome(method, params, tool);
        while (!(await this.ask("judge", { outcome, heard: this.#heard }))) await sleep(GLANCE_MS);
      }
    } catch (error) {
      throw await this.#withLog(messageOf(error));
    }
  }

  async stop(): Promise<void> {
    const client = this.#client;
    this.#client = undefined;
    await client?.close();
  }

  async #start(launch: StdioServerParameters, options: ClientOptions): Promise<Client> {
    const { era, revision } = this.cell;
    const transport = new OneProcessTransport({ ...launch, stderr: "pipe" });
    transport.stderr?.on("data", (chunk) => {
      this.#log = (this.#log + chunk).slice(-LOG_KEPT);
    });
    const mode = era === "legacy" ? "legacy" : { pin: revision };
    const client = this.#newClient({ ...options, versionNegotiation: { mode } });
    try {
      await client.connect(transport, { timeout: this.#timeout });
      if (client.getProtocolEra() !== era)
        throw new Error(`it speaks ${client.getNegotiatedProtocolVersion()}`);
      if (this.#case?.listens) await this.#hearEverything(client);
      return client;
    } catch (error) {
      await transport.close();
      throw error;
    }
  }

  /** A client that passes the server's questions to the engine, and notes its notifications. */
  #newClient(options: ClientOptions): Client {
    const client = new Client({ name: "lockstep", version: "1" }, options);
    const answer = async ({ method, params = {} }: { method: string; params?: Fields }) => {
      // Many servers ask any client for its roots as they start, which is no part of a call.
      const isUnwanted = method === QUESTIONS.roots && !options.capabilities?.roots;
      const result = this.#case && !isUnwanted && (await this.ask("answer", { method, params }));
      if (!result) throw new ProtocolError(METHOD_NOT_FOUND, "The case does not expect this question");
      return result as never;
    };
    client.fallbackRequestHandler = answer;
    for (const kind of Object.keys(this.#case?.capabilities ?? {}))
      client.setRequestHandler(QUESTIONS[kind as keyof typeof QUESTIONS], answer);
    client.fallbackNotificationHandler = async ({ method, params }) => {
      this.#heard.push({ method, params });
    };
    const request = client.request.bind(client) as (...args: unknown[]) => Promise<unknown>;
    client.request = ((...args: unknown[]) =>
      request(...args).catch((error) => {
        this.#lastFromServer = error;
        throw error;
      })) as never;
    return client;
  }

  /** Asks for log messages of every level, and changes to the lists. The wire checks report a refusal. */
  async #hearEverything(client: Client): Promise<void> {
    const lists = { toolsListChanged: true, promptsListChanged: true, resourcesListChanged: true };
    const options = { timeout: this.#timeout };
    if (this.cell.era === "modern") await client.listen(lists, options).catch(() => {});
    else if (client.getServerCapabilities()?.logging)
      await client.setLoggingLevel("debug", options).catch(() => {});
  }

  async #list(kind: ListKind): Promise<Fields[]> {
    const method = kind === "resourceTemplates" ? "resources/templates/list" : `${kind}/list`;
    const entries: Fields[] = [];
    let params: Fields = {};
    for (let page = 0; page < MOST_PAGES; page++) {
      const outcome = await this.#outcome(method, params);
      if ("error" in outcome && outcome.error.code === METHOD_NOT_FOUND) return entries;
      if (!("result" in outcome)) return this.ask("refused", { method, outcome });
      entries.push(...(outcome.result[kind] as Fields[]));
      if (outcome.result.nextCursor == null) return entries;
      params = { cursor: outcome.result.nextCursor };
    }
    throw new Failure(`${method} did not end within ${MOST_PAGES} pages`);
  }

  /** `tool` is the listed definition of the tool that is called. */
  async #outcome(method: string, params: Fields, tool?: Tool): Promise<Outcome> {
    try {
      if (!this.#client) throw new Error("the server is not running");
      return { result: await this.#send(this.#client, method, params, tool) };
    } catch (error) {
      const isProtocolError = error instanceof ProtocolError;
      if (isProtocolError && (method !== "tools/call" || error === this.#lastFromServer))
        return { error: { code: error.code, message: error.message, data: error.data } };
      await this.stop(); // The server may still be at work, and would write into the next case's state.
      return {
        noAnswer: (isProtocolError ? "the SDK's client refuses the result: " : "") + messageOf(error),
      };
    }
  }

  async #send(client: Client, method: string, given: Fields, tool?: Tool): Promise<Fields> {
    const [modern, listens] = [this.cell.era === "modern", this.#case?.listens];
    const params = modern && listens ? { ...given, _meta: { [LOG_LEVEL]: "debug" } } : given;
    const onprogress = (progress: Fields) => {
      // The SDK's client reports each round of questions as progress, which no server has sent.
      if (modern && String(progress.message).startsWith("Fulfilling input required by")) return;
      this.#heard.push({ method: "notifications/progress", params: progress });
    };
    const options = { timeout: this.#timeout, ...(listens ? { onprogress } : {}) };
    if (modern && method === "resources/subscribe") {
      const { honoredFilter } = await client.listen({ resourceSubscriptions: [String(given.uri)] }, options);
      if (honoredFilter.resourceSubscriptions?.length) return {};
      throw new Error("the server's acknowledgement leaves this resource out");
    }
    // The other shortcuts of the client answer from a cache.
    if (method !== "tools/call")
      return client.request({ method, params } as never, options) as Promise<Fields>;
    if (modern || tool?.execution?.taskSupport !== "required")
      return client.callTool(params as CallToolRequest["params"], { ...options, toolDefinition: tool });
    const { task } = await client.request({ method, params: { ...params, task: {} } }, ANY_RESULT, options);
    const taskId = (task as Fields | undefined)?.taskId;
    return client.request({ method: "tasks/result", params: { taskId } }, ANY_RESULT, options);
  }

  async #withLog(message: string): Promise<Failure> {
    await sleep(GLANCE_MS); // The log comes through another pipe than the answers.
    return new Failure(await this.#engine.ask("withLog", { message, log: this.#log }));
  }
}

function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
