// `calls.mjs ENTRY` runs the Inspector's CLI as its own launcher does, once for each line of arguments on stdin.
// Loading it takes longer than most calls, so it stays loaded until one fails: that ends this process, with the
// Inspector's own exit code.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const [node, , entry] = process.argv;
const { runCli, handleError } = await import(pathToFileURL(entry));

for await (const line of createInterface({ input: process.stdin })) {
  await runCli([node, entry, ...JSON.parse(line)]).catch(handleError);
  process.stdout.write("\n\0\n");
}
process.exit(0);
