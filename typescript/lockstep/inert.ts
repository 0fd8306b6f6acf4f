// Making text from a server or a test harmless in a terminal, in a CI runner's log and in XML.
// The twin of mcp_lockstep/reports/sanitizing.py.
import { mask, maskName } from "./secrets.ts";

// biome-ignore lint/suspicious/noControlCharactersInRegex: a colour starts with ESC
const COLOUR_OR_CR = /\x1b\[[0-9;]*m|\r(?=\n)/g;
const UNPRINTABLE = /(?![\t\n])[\p{Cc}\p{Cs}\p{Bidi_Control}\u2028\u2029\ufffe\uffff]/gu;
const RUNNER_COMMAND = /^[^\S\n]*::|##(vso)?\[/gm;

/** The text without colours, masked, and with `\uXXXX` for each character that could act as a command. */
export function inert(text: string, masked = mask): string {
  return masked(text.replace(COLOUR_OR_CR, ""))
    .replace(UNPRINTABLE, escaped)
    .replace(RUNNER_COMMAND, (command) => command.slice(0, -1) + escaped(command.slice(-1)));
}

/** Makes every text in a value inert, such as an error's message, stack and cause. Objects change in place. */
export function inertTree(node: unknown, seen = new Set<object>()): unknown {
  if (typeof node === "string") return inert(node);
  if (typeof node !== "object" || node === null || seen.has(node) || ArrayBuffer.isView(node)) return node;
  seen.add(node);
  if (node instanceof Map) return new Map(inertTree([...node], seen) as [unknown, unknown][]);
  if (node instanceof Set) return new Set(inertTree([...node], seen) as unknown[]);
  for (const key of Object.getOwnPropertyNames(node)) {
    const value: unknown = Reflect.get(node, key);
    const cleaned = inertTree(value, seen);
    const name = inert(key, maskName);
    if (name !== key) {
      Reflect.deleteProperty(node, key);
      Reflect.set(node, name, cleaned);
    } else if (!Object.is(cleaned, value)) Reflect.defineProperty(node, key, { value: cleaned });
  }
  return node;
}

function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
