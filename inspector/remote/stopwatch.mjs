// Loaded ahead of the Inspector, whose own start takes far longer than most servers' answers.
import { subscribe } from "node:diagnostics_channel";
import { writeFileSync } from "node:fs";

let began;

subscribe("undici:request:create", () => {
  began ??= performance.now();
});

process.on("exit", () => {
  if (began !== undefined) writeFileSync("latency-ms", String(performance.now() - began));
});
