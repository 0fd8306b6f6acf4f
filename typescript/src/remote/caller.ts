// Who is calling.
import { AsyncLocalStorage } from "node:async_hooks";

export const subjects = new AsyncLocalStorage<string>();

/** The `sub` of this request's token. Null is the one local user: on stdio, or without auth. */
export function currentSubject(): string | null {
  return subjects.getStore() ?? null;
}
