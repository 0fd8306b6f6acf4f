// The probe in a Node process, which finds it through NODE_OPTIONS. ../probe.py asks the questions.
"use strict";

const fs = require("node:fs");
const { SourceMap } = require("node:module");
const net = require("node:net");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");

const settings = JSON.parse(fs.readFileSync(path.join(__dirname, "settings.json"), "utf8"));
const numbers = new Map(settings.files.map((file, number) => [file, number]));
const LAUNCHER = /[\\/](?:np[mx](?:-cli)?|pnp[mx]|yarn|corepack|tsx[\\/]dist[\\/]cli)(?:\.[cm]?js)?$/;
// Comments come first, so that their words are passed over.
const WORD = /(?<![^\s;])\/\/.*|[\w$"'`]+/g;
const scripts = new Map();
let session;

function fileAt(url, base) {
  try {
    return fs.realpathSync(path.isAbsolute(url) ? url : fileURLToPath(new URL(url, base)));
  } catch {
    return undefined;
  }
}

// A session in the same thread answers at once.
function post(method, params) {
  let answer;
  session.post(method, params, (_, result) => {
    answer = result;
  });
  return answer;
}

// The script's source map, and the file behind each of its sources.
function mapOf({ file, sourceMapURL }) {
  try {
    const inline = /^data:[^,]*base64,(.*)/s.exec(sourceMapURL);
    const place = inline ? file : fileAt(sourceMapURL || "//", pathToFileURL(file));
    const payload = JSON.parse(inline ? Buffer.from(inline[1], "base64") : fs.readFileSync(place));
    const root = payload.sourceRoot ? payload.sourceRoot.replace(/\/?$/, "/") : "";
    const files = new Map(payload.sources.map((name) => [name, fileAt(root + name, pathToFileURL(place))]));
    return { payload, files };
  } catch {
    return { files: new Map() };
  }
}

// The offset of each word of a script, with the lines of the server's own files that it stands for.
function wordsOf(script) {
  const { payload, files } = mapOf(script);
  const map = payload && new SourceMap(payload);
  const own = [...files.values()].includes(script.file) ? undefined : numbers.get(script.file);
  const text = post("Debugger.getScriptSource", { scriptId: script.scriptId }).scriptSource;
  const foreign = new Set(settings.foreign[script.file]);
  const words = [];
  let offset = 0;
  for (const [row, line] of text.split("\n").entries()) {
    const here = own === undefined ? [] : [`${own},${row + 1}`];
    for (const word of foreign.has(row) ? [] : line.matchAll(WORD)) {
      if (word[0].startsWith("//")) break;
      const entry = map?.findEntry(row, word.index);
      const source = entry?.generatedLine === row ? numbers.get(files.get(entry.originalSource)) : undefined;
      const lines = source === undefined ? here : [...here, `${source},${entry.originalLine + 1}`];
      if (lines.length) words.push({ offset: offset + word.index, lines });
    }
    offset += line.length + 1;
  }
  return words;
}

function firstAt(words, offset) {
  let [low, high] = [0, words.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (words[middle].offset < offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

// A line ran if any of its words did. With `whole` all must have: start-up defines one-line handlers.
function linesRun(whole) {
  const [run, skipped] = [new Set(), new Set()];
  for (const { scriptId, functions } of post("Profiler.takePreciseCoverage").result) {
    const script = scripts.get(scriptId);
    if (!script) continue;
    script.file ??= fileAt(script.url) ?? "";
    script.words ??= settings.scripts.includes(script.file) ? wordsOf(script) : [];
    const ran = new Uint8Array(script.words.length);
    // V8 lists each range before those inside it.
    for (const range of ran.length ? functions.flatMap(({ ranges }) => ranges) : []) {
      const [start, end] = [range.startOffset, range.endOffset].map((at) => firstAt(script.words, at));
      ran.fill(range.count ? 1 : 0, start, end);
    }
    ran.forEach((did, index) => {
      if (did || whole) for (const line of script.words[index].lines) (did ? run : skipped).add(line);
    });
  }
  return [...run].filter((line) => !skipped.has(line)).map((line) => line.split(",").map(Number));
}

function loadedFiles() {
  const found = [...scripts.values()].map((script) => ({ ...script, file: fileAt(script.url) }));
  const files = found.filter(({ file }) => file);
  const mapped = files.filter(({ file }) => !file.includes("node_modules"));
  return {
    loaded: [fileAt(process.argv[1] ?? ""), ...files.map(({ file }) => file)].filter(Boolean),
    sources: Object.fromEntries(
      mapped.map((one) => [one.file, [...mapOf(one).files.values()].filter(Boolean)]),
    ),
  };
}

// Undo what the server's calls could see of the probe.
function hide() {
  for (const [name, added] of Object.entries(settings.variables)) {
    const rest = (process.env[name] ?? "").replace(added, "").replace(/^[ :;]|[ :;]$/, "");
    if (rest) process.env[name] = rest;
    else delete process.env[name];
  }
}

function start() {
  session = new (require("node:inspector").Session)();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => {
    if (params.url && !params.url.startsWith("node:")) scripts.set(params.scriptId, params);
  });
  post("Debugger.enable");
  post("Debugger.setSkipAllPauses", { skip: true });
  post("Profiler.enable");
  if (numbers.size) post("Profiler.startPreciseCoverage", { callCount: true, detailed: true });

  const { address } = settings;
  const channel = typeof address === "string" ? net.connect(address) : net.connect(address, "127.0.0.1");
  const report = (whole) =>
    channel.write(`${JSON.stringify(numbers.size ? { lines: linesRun(whole) } : loadedFiles())}\n`);
  channel.unref().on("error", () => {});
  channel.on("data", (question) => {
    if (question.includes("s")) hide();
    report(question.includes("s"));
  });
  process.on("exit", () => report(false));
}

const isServer = require("node:worker_threads").isMainThread && !LAUNCHER.test(fileAt(process.argv[1] ?? ""));
try {
  if (isServer && !process.versions.bun && !process.versions.deno) start();
} catch {
  // Some processes have no inspector, such as the one that leads `node --test`.
}
