import { mask } from "./secrets.ts";

/** Its message says everything: a stack through this runner tells its user nothing. */
export class Failure extends Error {
  constructor(message: string) {
    super(mask(message));
    this.stack = this.message;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function expectedOneOf(known: Iterable<string>): string {
  const choices = [...known].sort().slice(0, 20);
  return choices.length ? `expected one of: ${choices.join(", ")}` : "none is declared";
}
