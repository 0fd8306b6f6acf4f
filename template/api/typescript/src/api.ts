// The client of the API that this server wraps. contract/openapi.yml describes that API.
import type * as z from "zod";
import { ToolError } from "./replies.ts";

const TIMEOUT_MS = 5000;

export class Api {
  readonly #url: string;
  readonly #key: string;

  constructor(url: string, key: string) {
    this.#url = url;
    this.#key = key;
  }

  /** Send one request, and never repeat it. No error shows the key or the API's own text. */
  async request<Answer>(
    method: string,
    path: string,
    answer: z.ZodType<Answer>,
    cancelled: AbortSignal,
    body?: Record<string, unknown>,
  ): Promise<Answer> {
    if (!this.#key) throw new ToolError("The server has no API_KEY.");
    let response: Response;
    let text: string;
    try {
      response = await fetch(this.#url + path, {
        method,
        headers: {
          authorization: `Bearer ${this.#key}`,
          ...(body && { "content-type": "application/json" }),
        },
        body: body ? JSON.stringify(body) : null,
        redirect: "manual",
        signal: AbortSignal.any([cancelled, AbortSignal.timeout(TIMEOUT_MS)]),
      });
      text = await response.text();
    } catch {
      throw new ToolError("The API did not answer.");
    }
    if (!response.ok) throw new ToolError(`The API answered with status ${response.status}.`);
    try {
      return answer.parse(JSON.parse(text));
    } catch {
      throw new ToolError("The API's answer could not be read.");
    }
  }
}
