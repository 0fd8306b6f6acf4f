// A record of who did what.
import { appendFile, mkdir } from "node:fs/promises";
import { dirname } from "node:path";

export interface AuditLog {
  /** Resolves once the entry is safe. Rejects if it is not. */
  record(entry: Record<string, string | null>): Promise<void>;
}

/** JSON lines. Each is one append, so several servers may share the file. */
export function auditFile(file: string): AuditLog {
  return {
    async record(entry) {
      await mkdir(dirname(file), { recursive: true });
      await appendFile(file, `${JSON.stringify(entry)}\n`, { mode: 0o600, flush: true });
    },
  };
}
