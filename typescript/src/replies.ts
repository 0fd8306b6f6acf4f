// What any server needs: plain replies, and errors that show no internals.
import { type CallToolResult, ProtocolError } from "@modelcontextprotocol/server";

/** A failure that the caller should read. */
export class ToolError extends Error {}

/** Text for the model, and the same facts for programs. */
export function reply<Output extends Record<string, unknown>>(text: string, output: Output): CallToolResult {
  return { content: [{ type: "text", text }], structuredContent: output };
}

/**
 * The SDK sends any error's message to the client. Here only a ToolError's or a protocol error's is sent, and
 * others are logged. Wrap the handler of every tool, prompt and resource in it.
 */
export async function guarded<Result>(name: string, handle: () => Promise<Result>): Promise<Result> {
  try {
    return await handle();
  } catch (error) {
    if (error instanceof ToolError || error instanceof ProtocolError) throw error;
    console.error(`${name} failed:`, error);
    throw new ToolError(`Error executing tool ${name}`);
  }
}
