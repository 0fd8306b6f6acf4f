// The contract and the cases as node:test tests. What this file exports is the runner's whole interface.
import { dirname } from "node:path";
import { after, describe, test } from "node:test";
import type { Client, ClientOptions } from "@modelcontextprotocol/client";
import { applies, loadCases, whyUnsafe } from "./cases.ts";
import { type Cell, type Config, type Era, loadConfig } from "./config.ts";
import { Connection } from "./connection.ts";
import { type ListKind, loadContract } from "./contract.ts";
import { display } from "./documents.ts";
import { Failure } from "./failure.ts";
import { inertTree } from "./inert.ts";
import type { Fields } from "./json.ts";
import { outlineDifferences } from "./outline.ts";
import { play } from "./playback.ts";

export interface Options {
  /** The server's folder, its `cwd` in lockstep.yml. The default is the folder above this one. */
  readonly project?: string;
}

interface Suite {
  readonly config: Config;
  readonly connections: ReadonlyMap<Cell, Connection>;
}

const suites = new Map<string, Suite>();

after(() =>
  Promise.all(
    [...suites.values()].flatMap(({ connections }) => [...connections.values()].map((each) => each.close())),
  ),
);

/** In each era: every page of the server's lists has the contract's outline. */
export function testContract(options: Options = {}): void {
  inEachCell("contract", options, (config, cell, connection) => {
    test("the server speaks the era and matches the contract", async () => {
      const contract = loadContract(cell.contract);
      config.checkNames();
      await connection.fresh();
      const listed = new Map<ListKind, Fields[]>();
      for (const kind of contract.lists.keys()) listed.set(kind, await connection.list(kind));
      const differences = outlineDifferences(contract, listed, cell.offers);
      if (!differences.length) return;
      const heading = `${cell.server} (${cell.era}) differs from ${display(cell.contract)}`;
      const advice = "Mend the server, or if it is right, run `mcp-lockstep approve`.";
      throw new Failure(`${[heading, ...differences].join("\n  ")}\n${advice}`);
    });
  });
}

/** In each era: one test a case, each on fresh state. */
export function testCases(options: Options = {}): void {
  inEachCell("cases", options, (config, cell, connection) => {
    const loaded = loadCases(cell.cases, config);
    const cases = loaded.filter((each) => applies(each, cell) && !each.leftToCheck);
    const left = loaded.filter((each) => each.leftToCheck).length;
    if (left) console.log(`Cases left to \`mcp-lockstep check\`: ${left}`);
    if (!cases.length)
      throw new Failure(`${display(cell.cases)}: no case applies to ${cell.server} in the ${cell.era} era`);
    for (const each of cases) {
      test(each.name, { skip: whyUnsafe(each, cell) ?? false }, async () => {
        await play(each, cell, connection);
      });
    }
  });
}

/** In each era: a test of your own, with a connected client and fresh state. It takes the SDK's client options too. */
export function testWithClient(
  name: string,
  body: (client: Client, context: { era: Era; scratch: string }) => Promise<void>,
  { project, ...options }: Options & ClientOptions = {},
): void {
  inEachCell("client", { project }, (_, { era }, connection) => {
    test(name, async () => {
      try {
        await body(await connection.fresh({}, { options }), { era, scratch: connection.scratch });
      } catch (error) {
        throw inertTree(error);
      }
    });
  });
}

function inEachCell(
  title: string,
  options: Options,
  define: (config: Config, cell: Cell, connection: Connection) => void,
): void {
  orFailedTest(title, () => {
    const { config, connections } = suiteOf(options.project ?? dirname(import.meta.dirname));
    for (const [cell, connection] of connections) {
      describe(`${title} (${cell.server}, ${cell.era})`, () =>
        orFailedTest(title, () => define(config, cell, connection)));
    }
  });
}

/** Shows a bad file as a failed test, which every reporter and editor knows how to display. */
function orFailedTest(title: string, define: () => void): void {
  try {
    define();
  } catch (error) {
    test(`loading the ${title}`, () => Promise.reject(error));
  }
}

function suiteOf(project: string): Suite {
  let suite = suites.get(project);
  if (!suite) {
    const config = loadConfig(project);
    suite = { config, connections: new Map(config.cells.map((cell) => [cell, new Connection(cell)])) };
    suites.set(project, suite);
  }
  return suite;
}
