// What any server needs: plain replies, and errors that show no internals.
import type { CallToolResult } from "@modelcontextprotocol/server";

/** A failure that the caller should read. */
export class ToolError extends Error {}

/** Text for the model, and the same facts for programs. */
export function reply<Output extends Record<string, unknown>>(text: string, output: Output): CallToolResult {
  return { content: [{ type: "text", text }], structuredContent: output };
}

/** The SDK sends any error's message to the client. Here only a ToolError's is sent; others are logged. */
export async function guarded(tool: string, handle: () => Promise<CallToolResult>): Promise<CallToolResult> {
  try {
    return await handle();
  } catch (error) {
    if (error instanceof ToolError) throw error;
    console.error(`Tool ${tool} failed:`, error);
    throw new ToolError(`Error executing tool ${tool}`);
  }
}
