// Finding expectations that cannot fail, before any call is made. Mirrors mcp_lockstep/cases/mistakes.py.
import { loadSchema, type Mistakes } from "./documents.ts";
import { messageOf } from "./failure.ts";
import { isFields, member, type Pointer, show, typeOf } from "./json.ts";
import { MATCHERS, NOTHING_TO_CONTAIN } from "./matchers.ts";
import { compilePattern, matchesEverything } from "./patterns.ts";
import { PLACEHOLDER } from "./placeholders.ts";
import { likelyMeant } from "./spelling.ts";

const TYPE_WORDS = {
  array: "a list",
  boolean: "true or false",
  integer: "a whole number",
  number: "a number",
  object: "a mapping",
  string: "text",
};

/** A part of answers.schema.json. */
interface Shape {
  readonly $ref?: string;
  readonly type?: keyof typeof TYPE_WORDS;
  readonly properties?: Record<string, Shape>;
  readonly required?: readonly string[];
  readonly additionalProperties?: false;
  readonly propertyNames?: Shape;
  readonly items?: Shape;
  readonly pattern?: string;
  readonly description?: string;
}

interface Place {
  readonly at: Pointer;
  readonly shape: Shape;
  /** A mismatch here is no failure, as under `not`. So an expectation that never matches goes unnoticed. */
  readonly silent: boolean;
  /** The value may be absent, so even an expectation that fits every value can fail. */
  readonly optional?: boolean;
  readonly exact?: boolean;
}

const SHAPES = loadSchema("answers").$defs as Record<string, Shape>;

/** Pass `silent` where a mismatch fails nothing, as in `when`. */
export function mistakesIn(expected: unknown, shapeName: string, at: Pointer, silent = false): Mistakes {
  return check(expected, { at, shape: resolved({ $ref: shapeName }), silent });
}

function resolved(shape: Shape = {}): Shape {
  return SHAPES[shape.$ref?.replace("#/$defs/", "") ?? ""] ?? shape;
}

function below(place: Place, key: string | number): Place {
  return { ...place, at: [...place.at, key] };
}

function of(place: Place, shape?: Shape, optional = false): Place {
  return { ...place, shape: resolved(shape), optional };
}

function* check(expected: unknown, place: Place): Mistakes {
  const { at, shape, silent, exact } = place;
  if (!shape.type || (typeof expected === "string" && expected.match(PLACEHOLDER)?.[0] === expected)) return;
  if (isFields(expected) && Object.keys(expected).length && (shape.type === "object" || !exact)) {
    for (const [key, wanted] of Object.entries(expected)) yield* checkMember(key, wanted, place);
  } else if (typeOf(expected) !== shape.type.replace("integer", "number")) {
    if (silent) yield [at, `${show(expected)} can never match: the value here is ${TYPE_WORDS[shape.type]}`];
  } else if (Array.isArray(expected)) {
    for (const [index, item] of expected.entries()) yield* check(item, of(below(place, index), shape.items));
  } else if (silent && !fits(String(expected), shape)) {
    yield [at, `${show(expected)} can never match: ${shape.description}`];
  }
  if (!silent || !exact || !isFields(expected)) return;
  for (const name of shape.required ?? []) {
    if (!(name in expected)) yield [at, `can never match exactly without '${name}'`];
  }
}

function checkMember(key: string, wanted: unknown, place: Place): Mistakes {
  const { properties = {}, required = [] } = place.shape;
  const field = member(properties, key) as Shape | undefined;
  if (field) return check(wanted, of(below(place, key), field, !required.includes(key)));
  if (MATCHERS.has(key) && !place.exact) return checkMatcher(key, wanted, below(place, key));
  return unknownKey(key, below(place, key), [...Object.keys(properties), ...MATCHERS.keys()]);
}

/** A server may add fields of its own to an open object, so only a likely typo is refused there. */
function* unknownKey(key: string, { at, shape, silent }: Place, known: string[]): Mistakes {
  const closed = shape.type !== "object" || shape.additionalProperties === false;
  // `note` and `ids` are more likely a server's fields than slips for `not` and `is`.
  const names = known.filter((name) => closed || !["is", "not"].includes(name));
  const meant = likelyMeant(key, names) ?? likelyMeant(key, known, true);
  if (meant && (silent || closed)) yield [at, `unknown key; did you mean '${meant}'?`];
  else if (silent && closed) yield [at, `unknown key; expected one of: ${known.sort().join(", ")}`];
  else if (silent && shape.propertyNames && !fits(key, shape.propertyNames))
    yield [at, `${show(key)} can never match: ${shape.propertyNames.description}`];
}

function* checkMatcher(name: string, wanted: unknown, place: Place): Mistakes {
  const { type } = place.shape;
  const isEmpty = isFields(wanted) && !Object.keys(wanted).length;
  if (["not", "subset"].includes(name) && isEmpty && type === "object" && !place.optional) {
    yield [place.at, `\`${name}\` has nothing to match`];
  } else if (name === "not") {
    if (!(wanted === null && place.optional)) yield* check(wanted, { ...place, silent: true });
  } else if (name === "exact" || name === "subset") {
    yield* check(wanted, { ...place, exact: name === "exact" });
  } else if (name === "length" && (type === "string" || type === "array")) {
    yield* check(wanted, of(place, { type: "integer" }));
  } else if (name === "regex" && type === "string" && typeof wanted === "string") {
    yield* checkRegex(wanted.replace(PLACEHOLDER, "x"), place);
  } else if (name === "json" && type === "object" && place.silent) {
    yield [place.at, "can never match: `json` needs text, and the value here is a mapping"];
  } else if (name === "is" && type && !place.optional) {
    yield [place.at, `\`is\` decides nothing: the value here is always ${TYPE_WORDS[type]}`];
  } else if (name === "contains") {
    yield* checkContains(wanted, place);
  }
}

function* checkRegex(pattern: string, { at, optional }: Place): Mistakes {
  try {
    compilePattern(pattern);
    if (optional || !matchesEverything(pattern)) return;
    yield [at, `${show(pattern)} matches every text; for any text but the empty one, write \`not: ""\``];
  } catch (error) {
    yield [at, messageOf(error)];
  }
}

function* checkContains(wanted: unknown, place: Place): Mistakes {
  const { type, items, properties = {} } = place.shape;
  const parts = Array.isArray(wanted) ? wanted : [wanted];
  if (!parts.length) yield [place.at, NOTHING_TO_CONTAIN];
  for (const [index, part] of parts.entries()) {
    const inner = Array.isArray(wanted) ? below(place, index) : place;
    if (type === "array") yield* check(part, of(inner, items));
    else if (part === "") yield [inner.at, NOTHING_TO_CONTAIN];
    else if (
      type === "object" &&
      typeof part === "string" &&
      !part.match(PLACEHOLDER) &&
      !member(properties, part)
    )
      yield* unknownKey(part, inner, Object.keys(properties));
  }
}

function fits(text: string, { pattern = "" }: Shape): boolean {
  return !!text.match(PLACEHOLDER) || new RegExp(pattern).test(text);
}
