"""Asks the replay server for each answer through the official Python client."""

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import PromptReference

ASK = {
    "tools/call": lambda client, name: client.call_tool(name, {}),
    "prompts/get": lambda client, name: client.get_prompt(name),
    "resources/read": lambda client, name: client.read_resource(f"test:{name}"),
    "tools/list": lambda client, name: client.list_tools(cursor=name),
    "prompts/list": lambda client, name: client.list_prompts(cursor=name),
    "resources/list": lambda client, name: client.list_resources(cursor=name),
    "resources/templates/list": lambda client, name: client.list_resource_templates(cursor=name),
    "completion/complete": lambda client, name: client.complete(
        PromptReference(type="ref/prompt", name=name), {"name": "a", "value": ""}
    ),
}


async def refusals(command, answers, era):
    """By each answer's name, why the client refused it, or None."""
    verdicts = {answer["name"]: "dropped the answer" for answer in answers}

    async def ask(client, answer, scope):
        try:
            await ASK[answer["method"]](client, answer["name"])
            verdicts[answer["name"]] = None
        except Exception as error:
            verdicts[answer["name"]] = str(error)
        scope.cancel()

    server = StdioServerParameters(command=command[0], args=command[1:])
    async with Client(server, mode="legacy" if era == "legacy" else "2026-07-28") as client:
        await client.list_tools()
        for answer in answers:
            async with anyio.create_task_group() as group:
                group.start_soon(ask, client, answer, group.cancel_scope)
                await anyio.sleep(1)
                # The server answers in order, so after later answers this one has come or is lost.
                for _ in range(3):
                    await client.get_prompt("barrier")
                group.cancel_scope.cancel()
    return verdicts
