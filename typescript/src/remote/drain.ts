// On SIGTERM, calls in flight finish before the process exits.
import { log } from "./log.ts";

// Longer than any call's deadline, and shorter than the 30 s after which Kubernetes kills.
export const DRAIN_MS = 25_000;

export function exitIfDrainingTakesTooLong(): void {
  log("draining");
  setTimeout(() => process.exit(1), DRAIN_MS).unref();
}

/** Node exits once nothing is left to do, if waiting for stdin no longer counts. */
export function drainStdioOnSigterm(): void {
  process.on("SIGTERM", () => {
    exitIfDrainingTakesTooLong();
    process.stdin.unref?.();
  });
}
