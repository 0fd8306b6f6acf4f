// Reading the JSON and YAML files that people write, and naming the line of whatever is wrong in them.
import { readFileSync, statSync } from "node:fs";
import { relative, sep } from "node:path";
import { Ajv2020, type ErrorObject, type ValidateFunction } from "ajv/dist/2020.js";
import * as YAML from "yaml";
import { Failure, messageOf } from "./failure.ts";
import { type Fields, isFields, type Pointer, placed, values } from "./json.ts";
import { suggestion } from "./spelling.ts";
import { counted, excess, MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, toJson } from "./yaml12.ts";

/** What is wrong in a document: each place, with its cause. */
export type Mistakes = Generator<readonly [Pointer, string]>;

const MOST_ERRORS = 10;
const SECOND_DOCUMENT = "expected a single document; remove this ---, and make the entries one list";

export class Document {
  readonly name: string;
  readonly data: unknown;
  readonly #lines = new YAML.LineCounter();
  readonly #text: string;
  readonly #format: "YAML" | "JSON";
  #root: unknown;

  constructor(path: string) {
    this.name = display(path);
    this.#text = readText(path);
    this.#format = /\.ya?ml$/i.test(path) ? "YAML" : "JSON";
    this.data = this.#format === "YAML" ? this.#parseYaml() : this.#parseJson();
  }

  startsWith(text: string): boolean {
    return this.#text.startsWith(text);
  }

  /** The line of the value at a pointer, or of the nearest value above it that exists. */
  line(pointer: Pointer): number {
    let node: unknown = this.#tree();
    let offset = start(node);
    for (const part of pointer) {
      const pair = YAML.isMap(node) ? node.items.find(({ key }) => String(key) === part) : undefined;
      const item = YAML.isSeq(node) ? node.items[Number(part)] : undefined;
      if (!pair && !item) break;
      offset = start(pair?.key ?? item);
      node = pair?.value ?? item;
    }
    return this.#lines.linePos(offset).line;
  }

  error(pointer: Pointer, cause: string): Failure {
    return new Failure(`${this.name}:${this.line(pointer)}: ${placed(pointer, cause)}`);
  }

  /** Throws the error of the first mistake, if there is one. */
  refuse(mistakes: Mistakes): void {
    for (const mistake of mistakes) throw this.error(...mistake);
  }

  /** The data, once it fits the engine's schema of that name. */
  validated<T>(schema: "case" | "lockstep"): T {
    let count = 0;
    for (const _ of values(this.data)) {
      if (++count > MAX_VALUES)
        throw this.#errorAt(0, `holds more than the limit of ${counted(MAX_VALUES)} values`);
    }
    const validate = validator(schema);
    if (validate(this.data)) return this.data as T;
    const messages = (validate.errors ?? [])
      .filter(({ keyword }) => keyword !== "if" && keyword !== "propertyNames")
      .slice(0, 10 * MOST_ERRORS)
      .map((error) => this.error(...explain(error)).message);
    throw new Failure([...new Set(messages)].slice(0, MOST_ERRORS).join("\n"));
  }

  #parseYaml(): unknown {
    const cause = excess(this.#text);
    if (cause) throw new Failure(`${this.name}: ${cause}`);
    return this.#fromTree();
  }

  #parseJson(): unknown {
    let data: unknown;
    try {
      data = JSON.parse(this.#text);
    } catch (error) {
      const line = /\(line (\d+)/.exec(messageOf(error))?.[1] ?? 1;
      throw new Failure(`${this.name}:${line}: broken JSON: ${messageOf(error)}`);
    }
    let [keys, finite] = [0, true];
    for (const [pointer, value] of values(data)) {
      if (pointer.length > MAX_DEPTH) throw new Failure(`${this.name}: ${TOO_DEEP}`);
      keys += isFields(value) ? Object.keys(value).length : 0;
      finite &&= typeof value !== "number" || Number.isFinite(value);
    }
    // JSON.parse drops a duplicate key in silence. Outside strings, the text has one colon for each key.
    const colons = this.#text.replace(/\\./g, "").replace(/"[^"]*"|[^:"]+/g, "").length;
    return finite && colons === keys ? data : this.#fromTree();
  }

  #fromTree(): unknown {
    return toJson(this.#tree(), (node, cause) => this.#errorAt(start(node), cause));
  }

  /** JSON is YAML too, and this parser knows lines. It is slow, so JSON goes through it only when needed. */
  #tree(): unknown {
    if (this.#root) return this.#root;
    const { contents, errors, warnings } = YAML.parseDocument(this.#text, {
      lineCounter: this.#lines,
      prettyErrors: false,
      schema: "core",
      merge: true,
      uniqueKeys: false,
      resolveKnownTags: false,
    });
    const problem = errors[0] ?? warnings[0];
    if (problem?.code === "RESOURCE_EXHAUSTION") throw this.#errorAt(problem.pos[0], TOO_DEEP);
    if (problem) {
      const cause = problem.code === "MULTIPLE_DOCS" ? SECOND_DOCUMENT : problem.message;
      throw this.#errorAt(problem.pos[0], `broken ${this.#format}: ${cause}`);
    }
    if (!contents) throw this.#errorAt(0, "the file is empty");
    this.#root = contents;
    return contents;
  }

  #errorAt(offset: number, cause: string): Failure {
    return new Failure(`${this.name}:${this.#lines.linePos(offset).line || 1}: ${cause}`);
  }
}

export function display(path: string): string {
  return relative(process.cwd(), path).replaceAll(sep, "/");
}

function start(node: unknown): number {
  return (YAML.isNode(node) && node.range?.[0]) || 0;
}

/** The text of a UTF-8 or UTF-16 file, with every line ending turned into a newline. */
export function readText(path: string): string {
  try {
    if (statSync(path).size > MAX_BYTES)
      throw new Error(`it is larger than the limit of ${MAX_BYTES >> 20} MiB`);
    const bytes = readFileSync(path);
    // Node has no call that tells UTF-16 by its mark or its zero bytes.
    const [first, second] = bytes;
    const wide =
      first === 0xfe || first === 0 ? "utf-16be" : first === 0xff || second === 0 ? "utf-16le" : "";
    const text = new TextDecoder(wide || "utf-8", { fatal: true }).decode(bytes);
    if (text.includes("\0")) throw new TypeError("not text");
    return text.replace(/\r\n?/g, "\n");
  } catch (error) {
    const cause = error instanceof TypeError ? "save the file as UTF-8" : messageOf(error);
    throw new Failure(`${display(path)}: cannot be read: ${cause}`);
  }
}

export function loadSchema(name: string): Fields {
  return JSON.parse(
    readFileSync(new URL(`../../mcp_lockstep/schemas/${name}.schema.json`, import.meta.url), "utf8"),
  );
}

// The schemas are ours and tested, and most of Ajv's time would go to checking and optimising them.
const ajv = new Ajv2020({
  allErrors: true,
  verbose: true,
  strict: false,
  meta: false,
  validateSchema: false,
  code: { optimize: false },
});

function validator(name: string): ValidateFunction {
  if (!ajv.getSchema(name)) ajv.addSchema(loadSchema(name), name);
  return ajv.getSchema(name) as ValidateFunction;
}

function explain(error: ErrorObject): [Pointer, string] {
  const pointer = error.instancePath
    .split("/")
    .slice(1)
    .map((part) => (/^\d+$/.test(part) ? Number(part) : part.replaceAll("~1", "/").replaceAll("~0", "~")));
  if (error.keyword === "additionalProperties") {
    const key = error.params.additionalProperty;
    const { properties = {}, alsoSuggest = [] } = error.parentSchema ?? {};
    const known = [...Object.keys(properties), ...alsoSuggest].filter((name) => name !== key);
    return [[...pointer, key], `unknown key; ${suggestion(key, known)}`];
  }
  const allowed = error.params.allowedValues;
  const general = allowed
    ? `'${error.data}' is not allowed; ${suggestion(String(error.data), allowed)}`
    : error.message;
  return [pointer, error.parentSchema?.errorMessage ?? general];
}
