// `npm test`. By itself, `node --test` passes when its glob matches nothing.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";

const files = readdirSync("test", { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".test.ts"))
  .map((name) => join("test", name));
if (files.length) {
  const flags = process.argv.slice(2);
  process.exitCode =
    spawnSync(process.execPath, ["--test", ...flags, ...files], { stdio: "inherit" }).status ?? 1;
} else {
  console.error("No file matches test/**/*.test.ts");
  process.exitCode = 1;
}
