// How a request can end, and whether that is the end a step expects.
import { type Fields, isFields, listOf, show } from "./json.ts";
import { differences } from "./matchers.ts";

export type Answer = { readonly result: Fields } | { readonly error: Fields };
export type Outcome = Answer | { readonly noAnswer: string };

export function judge(expect: Fields, outcome: Outcome): string[] {
  const wanted = "error" in expect ? "a protocol error" : expect.isError ? "a tool error" : "success";
  if ("noAnswer" in outcome) return [`expected ${wanted}, got no answer: ${outcome.noAnswer}`];
  const answer = fields(outcome);
  let got = answer.isError ? "a tool error" : "success";
  let evidence = answer.text;
  if ("error" in outcome) {
    [got, evidence] = ["a protocol error", outcome.error];
  } else if ((answer.resultType ?? "complete") !== "complete" && !("resultType" in expect)) {
    [got, evidence] = ["an unfinished result", outcome.result];
  } else {
    evidence ||= outcome.result;
  }
  return got === wanted ? differences(expect, answer) : [`expected ${wanted}, got ${got}: ${show(evidence)}`];
}

/** What `expect` and `capture` see. */
export function fields(answer: Answer): Fields {
  if ("error" in answer) return { error: answer.error };
  return { ...answer.result, isError: Boolean(answer.result.isError), text: textOf(answer.result) };
}

function textOf(result: Fields): string {
  const messages = listOf(result.messages).filter(isFields);
  return [...listOf(result.content), ...listOf(result.contents), ...messages.map(({ content }) => content)]
    .filter(isFields)
    .map((block) => (isFields(block.resource) ? block.resource : block).text)
    .filter((text) => typeof text === "string")
    .join("\n");
}
