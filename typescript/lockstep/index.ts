// The contract and the cases as node:test tests. What this file exports is the runner's whole interface.
// This folder belongs to the template, and `copier update` replaces it: put your own tests in test/.
import { AsyncResource } from "node:async_hooks";
import { dirname, resolve } from "node:path";
import { after, describe, test } from "node:test";
import type { Client, ClientOptions } from "@modelcontextprotocol/client";
import { Connection } from "./client.ts";
import { type Cell, Engine, type Era } from "./engine.ts";

export interface Options {
  /** The server's folder, its `cwd` in lockstep.yml. The default is the folder above this one. */
  readonly project?: string;
}

let running: Engine | undefined;
const connectionsByProject = new Map<string, Promise<Connection[]>>();

after(async () => {
  const [engine, projects] = [running, [...connectionsByProject.values()]];
  running = undefined;
  connectionsByProject.clear();
  const connections = await Promise.all(projects.map((project) => project.catch(() => [])));
  await Promise.all(connections.flat().map((connection) => connection.stop()));
  await engine?.close();
});

/** In each era: every page of the server's lists has the contract's outline. */
export function testContract(options: Options = {}): void {
  inEachCell("contract", options, (connection) => {
    test("the server speaks the era and matches the contract", () => connection.checkContract());
  });
}

/** In each era: one test a case, each on fresh state. */
export function testCases(options: Options = {}): void {
  inEachCell("cases", options, (connection) =>
    defineOnceLoaded("cases", connection.ask("cases", {}), ({ cases, notes }) => {
      for (const note of notes) console.log(note);
      for (const oneCase of cases)
        test(oneCase.name, { skip: oneCase.skip }, () => connection.runCase(oneCase));
    }),
  );
}

/** In each era: a test of your own, with a connected client and fresh state. It takes the SDK's client options too. */
export function testWithClient(
  name: string,
  body: (client: Client, context: { era: Era; scratch: string }) => Promise<void>,
  { project, ...options }: Options & ClientOptions = {},
): void {
  inEachCell("client", { project }, (connection) => {
    test(name, async () => {
      try {
        const client = await connection.fresh(options);
        await body(client, { era: connection.cell.era, scratch: connection.scratch });
      } catch (error) {
        throw (await engine().sanitize(error))[0];
      }
    });
  });
}

function inEachCell(
  title: string,
  options: Options,
  define: (connection: Connection) => void | Promise<void>,
): void {
  const project = resolve(options.project ?? dirname(import.meta.dirname));
  describe(title, () =>
    defineOnceLoaded(title, connectionsOf(project), (connections) => {
      for (const connection of connections)
        describe(`${title} (${connection.cell.server}, ${connection.cell.era})`, () => define(connection));
    }),
  );
}

/** A bad file is shown as a failed test, which every reporter and editor knows how to display. */
function defineOnceLoaded<Loaded>(title: string, loading: Promise<Loaded>, define: (loaded: Loaded) => void) {
  // Unbound, the tests would join the suite that made the promise, not the one that waits for it.
  return loading.then(
    AsyncResource.bind(define),
    AsyncResource.bind((error: unknown) => void test(`loading the ${title}`, () => Promise.reject(error))),
  );
}

function engine(): Engine {
  running ??= new Engine();
  return running;
}

function connectionsOf(project: string): Promise<Connection[]> {
  const connections =
    connectionsByProject.get(project) ??
    engine()
      .ask<Cell[]>("cells", { project, node: process.execPath })
      .then((cells) => cells.map((cell) => new Connection(engine(), cell)));
  connectionsByProject.set(project, connections);
  return connections;
}
