// Loaded before each test file. node:test passes a file that calls `process.exit(0)`, and drops the
// results that were still to come.
import { writeSync } from "node:fs";
import { isMainThread } from "node:worker_threads";

// A process that a test forks may exit as it likes.
process.execArgv = process.execArgv.filter((flag) => flag !== `--import=${import.meta.url}`);

process.on("exit", (code) => {
  const frames = new Error().stack.split("\n");
  const exit = frames.findIndex((frame) => frame.includes("node:internal/process/per_thread"));
  const caller = frames[exit + 1] ?? "";
  // With --test-force-exit the runner itself exits, after the last test.
  if (code || exit < 0 || !isMainThread || caller.includes("node:internal/test_runner")) return;
  writeSync(2, `Error: process.exit() ended this file before its tests had all been reported\n${caller}\n`);
  process.exitCode = 1;
});
