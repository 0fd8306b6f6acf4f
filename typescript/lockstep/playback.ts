// Playing a case through a connection.
import { type Case, expectation, type Step, type Where } from "./cases.ts";
import type { Cell } from "./config.ts";
import type { Connection } from "./connection.ts";
import { Failure, messageOf } from "./failure.ts";
import { type Fields, show } from "./json.ts";
import { settle, unseen } from "./observations.ts";
import { type Answer, fields, judge } from "./outcomes.ts";
import { captured, fillFields, fillText, variableValues } from "./placeholders.ts";
import { type Ask, capabilitiesFor, Questions } from "./questions.ts";
import { suggestion } from "./spelling.ts";

const METHODS = {
  tool: "tools/call",
  prompt: "prompts/get",
  resource: "resources/read",
  complete: "completion/complete",
  subscribe: "resources/subscribe",
} as const;
export type StepMethod = (typeof METHODS)[Step["kind"]];

// Some legacy servers ask for roots a moment after the handshake, whatever calls are made.
const ROOTS_MS = 2000;

type Values = Map<string, unknown>;

/** From fresh state. Throws a Failure at the first step that does not go as expected. */
export async function play(played: Case, where: Cell, peer: Connection): Promise<void> {
  const values: Values = new Map([["scratch", peer.scratch], ...variableValues(played, where.env)]);
  const asks = played.steps.flatMap((step) => filledAsks(step, values));
  const questions = new Questions(asks.find(({ kind }) => kind === "roots")?.answer);
  const listens = played.steps.some((step) => step.kind === "subscribe" || step.observe?.notifications);
  await peer.fresh(played.seeds, { options: { capabilities: capabilitiesFor(asks) }, listens, questions });
  for (const step of played.steps) {
    const tool = await listedTarget(played, step, where, peer);
    const target = ["resource", "subscribe"].includes(step.kind)
      ? fillText(step.target, values)
      : step.target;
    const given = fillFields(step.arguments ?? {}, values);
    questions.beginStep(filledAsks(step, values));
    const outcome = await peer.send(METHODS[step.kind], paramsOf(step, target, given, values), tool);
    if (questions.awaitsRoots && where.era === "legacy") await settle(() => !questions.awaitsRoots, ROOTS_MS);
    const differences = questions.wrong
      ? [questions.wrong]
      : [...questions.unasked(), ...judge(fillFields(expectation(step, where), values, true), outcome)];
    const observe = step.observe && fillFields(step.observe, values, true);
    if (!differences.length && !("noAnswer" in outcome)) differences.push(...capture(step, outcome, values));
    if (!differences.length && observe)
      differences.push(...(await unseen(observe, peer.scratch, peer.heard)));
    if (differences.length) {
      const call = `${step.kind} ${target}${Object.keys(given).length ? ` ${show(given)}` : ""}`;
      const heading = `${played.file}:${step.line}: ${step.setup ? "setup: " : ""}${call}`;
      const logged = "noAnswer" in outcome ? [] : await peer.logged();
      throw new Failure([heading, ...differences, ...logged].join("\n  "));
    }
  }
}

function filledAsks({ asks }: Step, values: Values): Ask[] {
  return asks.map(({ kind, expect, answer }) => ({
    kind,
    expect: fillFields(expect, values, true),
    answer: fillFields(answer, values),
  }));
}

function paramsOf({ subject, complete }: Step, target: string, given: Fields, values: Values): Fields {
  const named = subject === "resource" ? { uri: target } : { name: target };
  if (!complete) return subject === "resource" ? named : { ...named, arguments: given };
  return {
    ref: { type: `ref/${subject}`, ...named },
    argument: { name: complete.argument, value: fillText(complete.value ?? "", values) },
    ...(Object.keys(given).length ? { context: { arguments: given } } : {}),
  };
}

/** Many servers answer an unknown tool with `isError`, so a misspelt name would pass as a refusal. */
async function listedTarget(
  played: Case,
  step: Step,
  where: Where,
  peer: Connection,
): Promise<Fields | undefined> {
  if (step.subject === "resource") return undefined;
  const listed = await peer.list(`${step.subject}s`);
  const entry = listed.find(({ name }) => name === step.target);
  if (entry || "error" in expectation(step, where)) return entry;
  const hint = suggestion(
    step.target,
    listed.map(({ name }) => String(name)),
  );
  throw new Failure(
    `${played.file}:${step.line}: ${where.server} lists no ${step.subject} '${step.target}'; ${hint}`,
  );
}

function capture(step: Step, answer: Answer, values: Values): string[] {
  return Object.entries(step.capture ?? {}).flatMap(([name, source]) => {
    try {
      values.set(name, captured(source, fields(answer)));
      return [];
    } catch (error) {
      return [`cannot capture ${name}: ${messageOf(error)}`];
    }
  });
}
