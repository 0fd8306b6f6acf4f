// Reading the JSON and YAML files that people write, and naming the line of whatever is wrong in them.
import { readFileSync } from "node:fs";
import { relative, sep } from "node:path";
import { Ajv2020, type ErrorObject, type ValidateFunction } from "ajv/dist/2020.js";
import * as YAML from "yaml";
import { expectedOneOf, Failure, messageOf } from "./failure.ts";
import { type Pointer, placed } from "./json.ts";

const MOST_ERRORS = 10;

export class Document {
  readonly name: string;
  readonly data: unknown;
  readonly #lines = new YAML.LineCounter();
  readonly #tree: YAML.Document;

  constructor(path: string) {
    this.name = display(path);
    const text = this.#read(path).replace(/\r\n?/g, "\n");
    const isYaml = /\.ya?ml$/i.test(path);
    if (!isYaml) this.#holdToJson(text);
    // JSON is YAML too, and this parser knows lines and duplicate keys.
    this.#tree = YAML.parseDocument(text, {
      lineCounter: this.#lines,
      prettyErrors: false,
      schema: "core",
      merge: true,
      uniqueKeys: (a, b) => YAML.isScalar(a) && YAML.isScalar(b) && a.source === b.source,
      resolveKnownTags: false,
    });
    const problem = this.#tree.errors[0] ?? this.#tree.warnings[0];
    if (problem)
      throw this.#errorAt(problem.pos[0], `broken ${isYaml ? "YAML" : "JSON"}: ${problem.message}`);
    if (!this.#tree.contents) throw this.#errorAt(0, "the file is empty");
    this.#holdToJsonValues();
    try {
      this.data = this.#tree.toJS({ maxAliasCount: 10_000 });
    } catch (error) {
      throw this.#errorAt(0, `broken YAML: ${messageOf(error)}`);
    }
  }

  /** The line of the value at a pointer, or of the nearest value above it that exists. */
  line(pointer: Pointer): number {
    let node: unknown = this.#tree.contents;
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

  /** The data, once it fits the engine's schema of that name. */
  validated<T>(schema: "case" | "lockstep"): T {
    const validate = validator(schema);
    if (validate(this.data)) return this.data as T;
    const messages = (validate.errors ?? [])
      .filter(({ keyword }) => keyword !== "if" && keyword !== "propertyNames")
      .map((error) => this.error(...explain(error)).message);
    throw new Failure([...new Set(messages)].slice(0, MOST_ERRORS).join("\n"));
  }

  #read(path: string): string {
    try {
      return decode(readFileSync(path));
    } catch (error) {
      const cause = error instanceof TypeError ? "save the file as UTF-8" : messageOf(error);
      throw new Failure(`${this.name}: cannot be read: ${cause}`);
    }
  }

  #holdToJson(text: string): void {
    try {
      JSON.parse(text);
    } catch (error) {
      const line = /\(line (\d+)/.exec(messageOf(error))?.[1] ?? 1;
      throw new Failure(`${this.name}:${line}: broken JSON: ${messageOf(error)}`);
    }
  }

  #holdToJsonValues(): void {
    YAML.visit(this.#tree, {
      Pair: (_, { key }) => {
        if (!YAML.isScalar(key)) {
          throw this.#errorAt(start(key), "a key must be text; put a value that starts with { in quotes");
        }
        // A key is the text that was written: `3.10:` is not `3.1:`.
        if (typeof key.value !== "symbol") key.value = key.source;
      },
      Alias: (_, node, ancestors) => {
        const source = node.resolve(this.#tree);
        if (!source || ancestors.includes(source)) {
          throw this.#errorAt(
            start(node),
            `*${node.source} must come after the value marked &${node.source}`,
          );
        }
      },
      Scalar: (_, node) => {
        if (typeof node.value === "number" && !Number.isFinite(node.value)) {
          const cause = `${node.source} is not a number that JSON can hold; put it in quotes for text`;
          throw this.#errorAt(start(node), cause);
        }
      },
    });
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

function decode(bytes: Buffer): string {
  const [first, second] = bytes;
  const wide = first === 0xfe || first === 0 ? "utf-16be" : first === 0xff || second === 0 ? "utf-16le" : "";
  const text = new TextDecoder(wide || "utf-8", { fatal: true }).decode(bytes);
  if (text.includes("\0")) throw new TypeError("not text");
  return text;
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
  if (!ajv.getSchema(name)) {
    const file = new URL(`../../mcp_lockstep/schemas/${name}.schema.json`, import.meta.url);
    ajv.addSchema(JSON.parse(readFileSync(file, "utf8")), name);
  }
  return ajv.getSchema(name) as ValidateFunction;
}

function explain(error: ErrorObject): [Pointer, string] {
  const pointer = error.instancePath
    .split("/")
    .slice(1)
    .map((part) => (/^\d+$/.test(part) ? Number(part) : part.replaceAll("~1", "/").replaceAll("~0", "~")));
  if (error.keyword === "additionalProperties") {
    const known = Object.keys(error.parentSchema?.properties ?? {});
    return [[...pointer, error.params.additionalProperty], `unknown key; ${expectedOneOf(known)}`];
  }
  const general = error.keyword === "enum" ? expectedOneOf(error.params.allowedValues) : error.message;
  return [pointer, error.parentSchema?.errorMessage ?? general];
}
