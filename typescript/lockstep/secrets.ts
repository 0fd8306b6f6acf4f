// Keeping the values that lockstep.yml passes to a server out of test reports, however they are escaped.
// The twin of mcp_lockstep/secrets/variables.py, whose comments give the reasons.
import { unescape as percentDecoded } from "node:querystring";
import { namesASecret, secretsIn } from "./secret-judge.ts";

const MASK = "***";
const AFTER_USER = /^[^\s:]+:(?!\/\/)(\S+)$/;
const MADE_UP =
  /^(?:my|db)?[_-]?(?:pass(?:word|wd)?|pwd|secret|token|postgres|root|guest|admin|test|bar|x+)$/i;
const PATH = /^(?:(?:~|\.{0,2})(?:\/[\p{L}\p{N}_ .@-]+)+\/?|[A-Za-z]:\\.*)$/u;
const SWITCH = /^(?:true|false|yes|no|on|off|none|null|.)$/iu;
const EVERYDAY =
  /^(?:[0-9.]{1,3}|..|breaking|error|review|warning|compatible|passed|failed|legacy|modern|stdio|https?|test|json|text)$/iu;

const WORD_START = String.raw`(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\[[0-9]{2}m))`;
const WORD_END = "(?![A-Za-z0-9])";
const BACKSLASHES = String.raw`(?:\\|%5[Cc]){0,16}`;
const SPACE = String.raw`(?:\s|\+|\\{1,4}[nrt]|%(?:25)?(?:20|0[9ADad])|&#x?[0-9ADad]{1,2};)`;
const ENTITIES: Record<string, string> = { "&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos" };
const PIECE_LENGTH = 128;
const SHORTEST_UNBOUNDED = 8;
const SHORTEST_LINE = 4;
const SHORTEST_CUT = 10;
const SHORTEST_FRAGMENT = 12;

type Span = [start: number, end: number];

/** A text to keep out of reports, and what to show in its place. */
class Hidden {
  readonly label: string;
  readonly #text: string;
  readonly #before: string;
  readonly #after: string;
  readonly #longestRun: string;
  #pattern?: RegExp;

  constructor(text: string, label: string, before: string, after: string) {
    this.label = label;
    this.#text = text;
    this.#before = before;
    this.#after = after;
    this.#longestRun = text.split(/[^A-Za-z0-9]+/).reduce((a, b) => (b.length > a.length ? b : a));
  }

  get distinctive(): boolean {
    return !this.#before && !this.#after;
  }

  *spans(text: string): Generator<Span> {
    if (text.includes(this.#longestRun)) {
      this.#pattern ??= this.#compiled();
      for (const match of text.matchAll(this.#pattern)) yield match.indices?.[1] as Span;
    }
  }

  /** The parts that are left where a logger has wrapped the text, or an ellipsis has cut it. */
  *fragmentSpans(text: string): Generator<Span> {
    if (!this.distinctive) return;
    yield* this.#cutSpans(text);
    if (this.label !== MASK) return;
    for (let end = SHORTEST_FRAGMENT; end <= this.#text.length; end++) {
      const fragment = this.#text.slice(end - SHORTEST_FRAGMENT, end);
      for (let at = text.indexOf(fragment); at >= 0; at = text.indexOf(fragment, at + fragment.length))
        yield [at, at + fragment.length];
    }
  }

  #compiled(): RegExp {
    const parts = this.#text.match(/\s+|\\*[^\\\s]|\\+/gu) ?? [];
    return new RegExp(`${this.#before}(${parts.map(inAnyEscape).join("")})${this.#after}`, "dg");
  }

  *#cutSpans(text: string): Generator<Span> {
    const whole = this.#text;
    if (!text.includes(whole.slice(0, SHORTEST_CUT)) && !text.includes(whole.slice(-SHORTEST_CUT))) return;
    const lengths = Array.from({ length: whole.length - SHORTEST_CUT }, (_, n) => whole.length - 1 - n);
    for (const dots of text.matchAll(/\.{3,}|…/g)) {
      const [left, right] = [dots.index, dots.index + dots[0].length];
      const start = lengths.find((length) => text.endsWith(whole.slice(0, length), left));
      const end = lengths.find((length) => text.startsWith(whole.slice(-length), right));
      if (start) yield [left - start, left];
      if (end) yield [right, right + end];
    }
  }
}

const hidden = new Map<string, Hidden>();

/** Has the value of a `${NAME}` masked from now on, with each of its lines and each password inside it. */
export function rememberVariable(name: string, raw: string): string {
  const [value, placeholder] = [raw.trim(), `\${${name}}`];
  const secret = namesASecret(name) && !PATH.test(value);
  const label = secret ? MASK : placeholder;
  add(placeholder, placeholder);
  if (isEveryday(value, secret))
    add(value, label, String.raw`\b${name}[\\"']{0,2}(?:=|: ?)[\\"']{0,2}`, WORD_END);
  const lines = value.split(/[\r\n]+/).map((line) => line.trim());
  const address = /^https?:\/\//.test(value) ? value.replace(/(?<=:\/\/)\S*@|[?#].*/g, "") : "";
  for (const text of [value, address, ...lines.filter((line) => line.length >= SHORTEST_LINE)])
    hide(text, label, secret);
  const afterUser = secret ? (AFTER_USER.exec(value)?.slice(1) ?? []) : [];
  hidePasswords([...secretsIn(value, name), ...afterUser]);
  return raw;
}

/** The same for what is secret in a setting: all of it if its name says so, or else a password inside it. */
export function remember(name: string, value: string): string {
  hidePasswords(secretsIn(value, name).filter((secret) => !MADE_UP.test(secret)));
  return value;
}

/** The same for the words of a command, where a flag names the word after it. */
export function rememberCommand(words: readonly string[]): void {
  hidePasswords(secretsIn(words).filter((secret) => !MADE_UP.test(secret)));
}

export function mask(text: string): string {
  return replaced(text, (each) => [...each.spans(text), ...each.fragmentSpans(text)]);
}

/** For a name or a path: a value that is a plain word, a number or a folder stays. */
export function maskName(text: string): string {
  return replaced(text, (each) => (each.distinctive ? [...each.spans(text)] : []));
}

function replaced(text: string, spansOf: (each: Hidden) => Span[]): string {
  const found = [...hidden.values()].flatMap((each) =>
    spansOf(each).map(([start, end]) => ({ start, end, label: each.label })),
  );
  found.sort((a, b) => a.start - b.start || b.end - a.end || +(a.label !== MASK) - +(b.label !== MASK));
  let [masked, done, last] = ["", 0, ""];
  for (const { start, end, label } of found) {
    if (start > done || (start === done && label !== last)) {
      masked += text.slice(done, start) + label;
      last = label;
    }
    done = Math.max(done, end);
  }
  return masked + text.slice(done);
}

function add(text: string, label: string, before = "", after = ""): void {
  const key = JSON.stringify([text, label, before]);
  if (!hidden.has(key)) hidden.set(key, new Hidden(text, label, before, after));
}

function hidePasswords(passwords: readonly string[]): void {
  for (const password of passwords) {
    for (const text of [password, percentDecoded(password), password.replaceAll("\\n", "\n")])
      hide(text.trim(), MASK, true);
  }
}

function hide(text: string, label: string, secret: boolean): void {
  if (!text || isEveryday(text, secret)) return;
  for (const spelling of [text, ...base64Spellings(text)]) {
    const characters = [...spelling];
    if (characters.length <= PIECE_LENGTH) {
      add(spelling, label, ...(spelling === text ? surroundings(text, secret) : []));
      continue;
    }
    for (let end = PIECE_LENGTH; end < characters.length + PIECE_LENGTH; end += PIECE_LENGTH) {
      const start = Math.min(end, characters.length) - PIECE_LENGTH;
      const piece = characters.slice(start, start + PIECE_LENGTH).join("");
      if (piece.trim()) add(piece, label);
    }
  }
}

function base64Spellings(value: string): string[] {
  const raw = Buffer.from(value);
  const aligned = [0, 1, 2].map((skip) => raw.subarray(skip, raw.length - ((raw.length - skip) % 3)));
  return [raw, ...aligned]
    .map((bytes) => bytes.toString("base64"))
    .flatMap((text) => [text, text.replaceAll("+", "-").replaceAll("/", "_")])
    .filter((text) => text.length >= SHORTEST_UNBOUNDED);
}

function isEveryday(text: string, secret: boolean): boolean {
  return SWITCH.test(text) || (!secret && EVERYDAY.test(text));
}

function surroundings(text: string, secret: boolean): [before: string, after: string] {
  if (PATH.test(text) && !secret) return [WORD_START, text.endsWith("/") ? "" : String.raw`(?![\w-])`];
  if (/^[0-9]{1,7}$/.test(text) && !secret)
    return [`${WORD_START}(?<![0-9][.,-])`, `${WORD_END}(?![.,-][0-9])`];
  if ((secret ? /^[A-Za-z]{1,7}$/ : /^[A-Za-z]{1,11}$/).test(text))
    return [`${WORD_START}(?<![A-Za-z0-9][_./-])`, String.raw`${WORD_END}(?![_./-][A-Za-z0-9]|\\*":)`];
  return text.length < SHORTEST_UNBOUNDED ? [WORD_START, WORD_END] : ["", ""];
}

/** A pattern for a run of spaces, or for a character with the backslashes before it. */
function inAnyEscape(part: string): string {
  const character = [...part].at(-1) ?? "";
  if (/\s/.test(character)) return SPACE + (part.includes("\n") ? "{0,64}" : "{1,64}");
  if (character === "\\") return String.raw`(?:\\|%5[Cc])${BACKSLASHES}`;
  if (/[A-Za-z0-9]/.test(character)) return part === character ? part : BACKSLASHES + character;
  const [code, utf8] = [character.codePointAt(0) ?? 0, [...Buffer.from(character)]];
  const units = character.split("").map((unit) => unit.charCodeAt(0));
  const afterBackslash = [
    units.map((unit) => `u${hexInAnyCase(unit, 4)}`).join(String.raw`\\+`),
    utf8.map((byte) => `x${hexInAnyCase(byte, 2)}`).join(String.raw`\\+`),
    `x${hexInAnyCase(code, 2)}|U${hexInAnyCase(code, 8)}`,
  ];
  const escapes = [
    String.raw`(?<=\\)(?:${afterBackslash.join("|")})`,
    utf8.map((byte) => `%(?:25)?${hexInAnyCase(byte, 2)}`).join(""),
    `&(?:amp;)?(?:#0*${code}|#x0*${hexInAnyCase(code, 1)}|${ENTITIES[character] ?? `#${code}`});`,
    units.map((unit) => `\\u${unit.toString(16).padStart(4, "0")}`).join(""),
  ];
  return `${BACKSLASHES}(?:${escapes.join("|")})`;
}

function hexInAnyCase(value: number, width: number): string {
  const digits = value.toString(16).padStart(width, "0");
  return digits.replace(/[a-f]/g, (digit) => `[${digit}${digit.toUpperCase()}]`);
}
