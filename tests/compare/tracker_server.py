"""A task tracker with random ids and real times. Its state is in memory, or in the file TRACKER_FILE."""

import json
import os
import sys
from datetime import datetime, timezone
from pathlib import Path

FILE = os.environ.get("TRACKER_FILE")
RANKS = {"low": 0, "normal": 1, "high": 2}
TEXT = {"type": "string"}
FIELDS = {
    "title": {"type": "string", "minLength": 1},
    "priority": {"enum": list(RANKS)},
    "tags": {"type": "array", "items": TEXT},
    "due": {"type": "string", "format": "date"},
    "hours": {"type": "number"},
}
TOOLS = {}
tasks = {}


class Refused(Exception):
    pass


def tool(*required, read_only=False, **properties):
    def register(handler):
        schema = {"type": "object", "properties": properties, "required": list(required)}
        listed = {"name": handler.__name__, "inputSchema": schema, "annotations": {"readOnlyHint": read_only}}
        TOOLS[handler.__name__] = (handler, listed)

    return register


def now():
    return datetime.now(timezone.utc).isoformat()


def random_id():
    return "-".join(os.urandom(size).hex() for size in (4, 2, 2, 2, 6))


def find(task_id):
    if task_id not in tasks:
        raise Refused(f"No task {task_id}.")
    return tasks[task_id]


def checked(fields):
    if "title" in fields:
        fields["title"] = fields["title"].strip()
        if not 0 < len(fields["title"]) <= 200:
            raise Refused("A title has 1 to 200 characters.")
    if fields.get("hours", 0) < 0:
        raise Refused("Hours cannot be negative.")
    if "tags" in fields:
        fields["tags"] = list(dict.fromkeys(tag.lower() for tag in fields["tags"]))
    return fields


def summary(task):
    return {key: task[key] for key in ("id", "title", "done")}


@tool("title", **FIELDS)
def create_task(**fields):
    task = {"id": random_id(), "priority": "normal", "tags": [], "due": None, "hours": 1}
    task |= {**checked(fields), "done": False, "comments": [], "created": now()}
    tasks[task["id"]] = task
    return {"id": task["id"], "created": task["created"]}


@tool("task_id", task_id=TEXT, read_only=True)
def get_task(task_id):
    return find(task_id)


@tool("task_id", task_id=TEXT, **FIELDS)
def update_task(task_id, **fields):
    find(task_id).update(checked(fields))
    return f"Updated {task_id} at {now()}."


@tool("task_id", task_id=TEXT)
def complete_task(task_id):
    task = find(task_id)
    if task["done"]:
        raise Refused("The task is already done.")
    task["done"] = True
    return f"Done. {sum(not each['done'] for each in tasks.values())} left."


@tool("task_id", task_id=TEXT)
def delete_task(task_id):
    del tasks[find(task_id)["id"]]
    return "Deleted."


@tool("task_id", "text", task_id=TEXT, text=TEXT)
def add_comment(task_id, text):
    comment = {"id": os.urandom(5).hex(), "text": text}
    find(task_id)["comments"].append(comment)
    return f"Added comment {comment['id']} to the task."


@tool("comment_id", comment_id=TEXT)
def remove_comment(comment_id):
    for task in tasks.values():
        for comment in task["comments"]:
            if comment["id"] == comment_id:
                task["comments"].remove(comment)
                return f"Removed; {len(task['comments'])} remain."
    raise Refused("No such comment.")


@tool(
    status={"enum": ["open", "done", "all"]},
    tag=TEXT,
    order={"enum": ["created", "title", "priority"]},
    limit={"type": "integer", "minimum": 1, "maximum": 100},
    cursor=TEXT,
    read_only=True,
)
def list_tasks(status="all", tag=None, order="created", limit=20, cursor=None):
    found = [each for each in tasks.values() if status == "all" or each["done"] == (status == "done")]
    found = [each for each in found if tag is None or tag.lower() in each["tags"]]
    if order == "title":
        found.sort(key=lambda each: each["title"].lower())
    if order == "priority":
        found.sort(key=lambda each: -RANKS[each["priority"]])
    ids = [f"after-{each['id']}" for each in found]
    if cursor is not None and cursor not in ids:
        raise Refused("Unknown cursor.")
    start = ids.index(cursor) + 1 if cursor else 0
    page = {"tasks": [summary(each) for each in found[start : start + limit]], "total": len(found)}
    return page | ({"next_cursor": ids[start + limit - 1]} if start + limit < len(found) else {})


@tool("query", query=TEXT, read_only=True)
def search_tasks(query):
    hits = [each for each in tasks.values() if query.lower() in each["title"].lower()]
    return "\n".join(f"- {each['title'][:60]} ({each['id']})" for each in hits) or "Nothing found."


@tool(read_only=True)
def stats():
    hours = sum(each["hours"] for each in tasks.values() if not each["done"])
    return {"count": len(tasks), "open_hours": round(hours, 2), "at": now(), "request": os.urandom(16).hex()}


def load():
    if FILE:
        stored = json.loads(Path(FILE).read_text()) if Path(FILE).exists() else {}
        tasks.clear()
        tasks.update({each["id"]: each for each in stored.get("tasks", [])})


def save():
    if FILE:
        Path(FILE).write_text(json.dumps({"tasks": list(tasks.values())}))


def fits(schema, value):
    if "enum" in schema:
        return value in schema["enum"]
    if schema["type"] == "array":
        return isinstance(value, list) and all(fits(schema["items"], each) for each in value)
    if schema["type"] == "string":
        return isinstance(value, str)
    kinds = (int,) if schema["type"] == "integer" else (int, float)
    return type(value) in kinds and schema.get("minimum", value) <= value <= schema.get("maximum", value)


def call(name, arguments):
    handler, listed = TOOLS[name]
    properties, required = listed["inputSchema"]["properties"], listed["inputSchema"]["required"]
    try:
        given = {key: each for key, each in arguments.items() if key in properties}
        if set(required) - given.keys() or not all(fits(properties[key], given[key]) for key in given):
            raise Refused("The arguments do not fit the schema.")
        answer = handler(**given)
    except Refused as refusal:
        return {"content": [{"type": "text", "text": str(refusal)}], "isError": True}
    if not listed["annotations"]["readOnlyHint"]:
        save()
    return {"content": [{"type": "text", "text": answer if isinstance(answer, str) else json.dumps(answer)}]}


def respond(method, params):
    load()
    if method == "initialize":
        capabilities = {"tools": {}, "prompts": {}, "resources": {}}
        info = {"name": "tracker", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    if method == "prompts/get":
        text = f"Plan {params['arguments']['goal']} around {len(tasks)} tasks."
        return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
    if method == "resources/read":
        task = find(params["uri"].removeprefix("task://"))
        return {"contents": [{"uri": params["uri"], "mimeType": "text/plain", "text": f"# {task['title']}"}]}
    return {
        "tools/list": {"tools": [listed for _, listed in TOOLS.values()]},
        "prompts/list": {"prompts": [{"name": "plan", "arguments": [{"name": "goal", "required": True}]}]},
        "resources/list": {"resources": []},
        "resources/templates/list": {"resourceTemplates": [{"name": "task", "uriTemplate": "task://{id}"}]},
        "ping": {},
    }[method]


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request and "method" in request:
        try:
            body = {"result": respond(request["method"], request.get("params", {}))}
        except Refused as refusal:
            body = {"error": {"code": -32002, "message": str(refusal)}}
        except KeyError as error:
            body = {"error": {"code": -32601, "message": f"Unknown: {error}"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
