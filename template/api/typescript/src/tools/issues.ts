import type { McpServer } from "@modelcontextprotocol/server";
import * as z from "zod";
import type { Api } from "../api.ts";
import { guarded, reply } from "../replies.ts";

const IssueNumber = z.int().min(1).max(1_000_000_000);
const Issue = z.object({ number: IssueNumber, title: z.string(), state: z.string() });
type Issue = z.infer<typeof Issue>;

function shown(issue: Issue) {
  return reply<Issue>(`#${issue.number} ${issue.title} (${issue.state})`, issue);
}

export function registerIssues(server: McpServer, api: Api): void {
  server.registerTool(
    "get_issue",
    {
      description: "Read an issue of the tracker.",
      annotations: { readOnlyHint: true, openWorldHint: true },
      inputSchema: z.strictObject({ number: IssueNumber.describe("The issue's number.") }),
      outputSchema: Issue,
    },
    ({ number }, { mcpReq }) =>
      guarded("get_issue", async () =>
        shown(await api.request("GET", `/issues/${number}`, Issue, mcpReq.signal)),
      ),
  );
  server.registerTool(
    "create_issue",
    {
      description: "Open a new issue in the tracker.",
      annotations: { readOnlyHint: false, destructiveHint: false, openWorldHint: true },
      inputSchema: z.strictObject({ title: z.string().min(1).describe("What is wrong, in one line.") }),
      outputSchema: Issue,
    },
    ({ title }, { mcpReq }) =>
      guarded("create_issue", async () =>
        shown(await api.request("POST", "/issues", Issue, mcpReq.signal, { title })),
      ),
  );
}
