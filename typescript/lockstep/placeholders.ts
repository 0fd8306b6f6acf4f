// Carrying values from one step's answer into later steps, and from variables into a case.
import type { Capture, Case } from "./cases.ts";
import { Failure } from "./failure.ts";
import { type Fields, isFields, member, parsed, show } from "./json.ts";
import { literal, search } from "./patterns.ts";
import { rememberVariable } from "./secrets.ts";

export const PLACEHOLDER = /\{([A-Za-z_]\w*)\}/g;

type Values = ReadonlyMap<string, unknown>;

/** Each under `$NAME`: the value written out in the server's `env`, or else this process's own. */
export function variableValues(played: Case, env: Readonly<Record<string, string>>): [string, string][] {
  return played.variables.map((name) => {
    const written = Object.hasOwn(env, name) ? env[name] : undefined;
    const value = (written === undefined || written.includes("${") ? process.env[name] : written)?.trim();
    if (!value)
      throw new Failure(
        `${played.file}:${played.line}: the case needs the variable ${name}, which is not set`,
      );
    return [`$${name}`, rememberVariable(name, value)];
  });
}

/** Throws a Failure that says why the answer does not hold the value. */
export function captured(capture: Capture, answer: Fields): unknown {
  const path = typeof capture === "string" ? capture : (capture.path ?? "text");
  let value: unknown = answer;
  for (const part of path.match(/[^.[\]]+/g) ?? []) {
    const inText = typeof value === "string" && part === "json";
    const inner = inText ? parsed(value) : member(value, part);
    if (inner === undefined && inText) throw new Failure(`${show(value)} is not text that holds JSON`);
    if (inner === undefined)
      throw new Failure(`${path} is missing: there is no ${show(part)} in ${show(value)}`);
    value = inner;
  }
  if (typeof capture === "string") return value;
  const match = typeof value === "string" ? search(capture.regex, value) : null;
  const found = match?.[Math.min(1, match.length - 1)];
  if (found === undefined) throw new Failure(`${show(capture.regex)} finds nothing in ${show(value)}`);
  if (capture.type !== "number") return found;
  if (!/^-?(0|[1-9]\d*)(\.\d+)?$/.test(found)) throw new Failure(`${show(found)} is no number`);
  return Number(found);
}

export function fillFields(template: Fields, values: Values, isExpectation = false): Fields {
  return Object.fromEntries(
    Object.entries(template).map(([key, item]) => [
      fillText(key, values),
      isExpectation && key === "regex" && typeof item === "string"
        ? fillText(item, values, literal)
        : fill(item, values, isExpectation),
    ]),
  );
}

export function fillText(template: string, values: Values, quote = (text: string) => text): string {
  return template.replace(/(\$?)\{([A-Za-z_]\w*)\}/g, (whole, dollar: string, name: string) => {
    if (dollar && values.has(`$${name}`)) return quote(String(values.get(`$${name}`)));
    if (!values.has(name)) return whole;
    const value = values.get(name);
    return dollar + quote(typeof value === "string" ? value : JSON.stringify(value));
  });
}

/** Replaces each known `{name}`. One that is a whole string keeps its value's type. */
function fill(template: unknown, values: Values, isExpectation: boolean): unknown {
  if (Array.isArray(template)) return template.map((item) => fill(item, values, isExpectation));
  if (isFields(template)) return fillFields(template, values, isExpectation);
  if (typeof template !== "string") return template;
  const name = /^\{(\w+)\}$/.exec(template)?.[1];
  return name && values.has(name) ? values.get(name) : fillText(template, values);
}
