"""A task list on stdio, or on HTTP if PORT is set. Each argument turns on one bug, or one harmless habit."""

import html
import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from contextlib import nullcontext
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ON = set(sys.argv[1:])
STORE = Path(os.environ["STORE"])
TEXT, NUMBER = {"type": "string"}, {"type": "integer", "minimum": 1}
FIELDS = {"title": TEXT, "priority": {"type": "integer"}, "done": {"type": "boolean"}, "note": TEXT}
POSITION = {"cursor": TEXT} if "cursors" in ON else {"page": {**NUMBER, "default": 1}}
SCHEMAS = {
    "add_task": (FIELDS, ["title"]),
    "update_task": ({"id": TEXT, **FIELDS}, ["id"]),
    "get_task": ({"id": TEXT}, ["id"]),
    "list_tasks": ({"size": {**NUMBER, "default": 50}, **POSITION}, []),
    "search_tasks": ({"query": TEXT, "limit": NUMBER}, ["query"]),
    "weekday": ({"day": {**TEXT, "format": "date"}}, ["day"]),
    "about": ({}, []),
    **({"derive": ({"by": TEXT}, ["by"])} if ON & {"formulas", "ascii-formulas"} else {}),
}
TYPES = {"string": str, "integer": int, "boolean": bool}
storing, printing = threading.Lock(), threading.Lock()
state = {"sessions": {}, "leaked": []}


class Refused(Exception):
    pass


def load():
    return json.loads(STORE.read_text("utf-8")) if STORE.exists() else []


def save(tasks):
    if "no-lock" in ON:
        time.sleep(0.02)
    draft = STORE.with_name(uuid.uuid4().hex)
    draft.write_text(json.dumps(tasks, ensure_ascii=False), None if "default-encoding" in ON else "utf-8")
    draft.replace(STORE)


def cleaned(fields):
    for name, value in fields.items():
        if isinstance(value, str):
            value = re.sub(r"\W+", "-", value.strip()) if "slugs" in ON else value
            value = html.escape(value) if "escapes" in ON else value
            value = value.replace("$$", "$") if "dollars" in ON else value
        elif name == "priority":
            value = max(value, 1) if "clamps" in ON else (value or 5) if "zero-is-default" in ON else value
        yield name, value


def shown(task):
    return {name: value for name, value in task.items() if value or "omits-empty" not in ON}


def find(tasks, id):
    for task in tasks:
        if task["id"] == id:
            return task
    state["aborted"] = "no-rollback" in ON
    raise Refused(f"Task {id} not found")


def add_task(**fields):
    tasks = load()
    tasks.append({"id": f"task-{len(tasks) + 1}", "priority": 3, "done": False, **dict(cleaned(fields))})
    save(tasks)
    return shown(tasks[-1])


def update_task(id, **fields):
    tasks, ignored = load(), [False] if "ignores-false" in ON else [""] if "ignores-empty" in ON else []
    kept = ((name, value) for name, value in cleaned(fields) if not any(value is own for own in ignored))
    find(tasks, id).update(kept)
    save(tasks)
    return {"updated": id}


def get_task(id):
    task = find(load(), id)
    if "slow-get" in ON:
        state["getting"] = True
        time.sleep(0.12)
        state["getting"] = False
    return shown(task)


def list_tasks(size=50, page=1, cursor="0"):
    tasks = load()
    if "cached" in ON:
        tasks = state.setdefault("cached", tasks)
    if "lists-numbers" in ON:
        tasks = [{**task, "id": task["id"].removeprefix("task-")} for task in tasks]
    if not cursor.isdecimal():
        raise Refused("Invalid cursor")
    start = int(cursor) + (page - ("skips-a-page" not in ON)) * size * ("ignores-page" not in ON)
    found = tasks if "ignores-size" in ON else tasks[start : start + size]
    if "prose" in ON:
        return "\n".join(f"{number}. {task['title']}" for number, task in enumerate(found, 1)) or "None."
    following = start + size + ("cursor-skips" in ON)
    more = {"nextCursor": str(following)} if "cursors" in ON and following < len(tasks) else {}
    return {"tasks": list(map(shown, found)), **more}


def search_tasks(query, limit=50):
    if "advises" in ON:
        return f"Nothing matches {query.replace('$$', '$')}.\n- Mind the case\n- Use fewer words\n- Try again"
    pattern = (
        query.replace("(", r"\(") if "regex-search" in ON else re.escape(dict(cleaned({"q": query}))["q"])
    )
    try:
        return [shown(task) for task in load() if re.search(pattern, task["title"])][:limit]
    except re.error:
        return []


def weekday(day):
    try:
        moment = datetime.strptime(day, "%Y-%m-%d").replace(tzinfo=timezone.utc)
    except ValueError:
        raise Refused("Invalid day") from None
    moment = moment.astimezone() if "local-days" in ON else moment
    return f"{moment:%Y-%m-%d} is a {moment:%A}" + (f"; now it is {time.ctime()}" if "clock" in ON else "")


def about():
    if "slow" in ON:
        time.sleep(0.06)
    if "child" in ON:
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.Popen(["sleep", "60"], **quiet)
    if "spins" in ON and not state.setdefault("spinning", False):
        state["spinning"] = True
        threading.Thread(target=spin, daemon=True).start()
    own = Path(Path(__file__).name if "relative-file" in ON else __file__)
    dice = f" {os.urandom(1)[0] % 2}" if "dice" in ON else ""
    zone = f" for {time.tzname[0]}" if "follows-zone" in ON else ""
    return f"tasks → done, in {len(own.read_bytes()) > 0} lines{dice}{zone}"


def derive(by):
    if not (by.isascii() and ("ascii-formulas" in ON or by.replace(" ", "").isalnum())):
        raise Refused("Error executing tool derive")
    return "It is valid."


def spin():
    while True:
        pass


def call(name, arguments):
    properties, required = SCHEMAS[name]
    for key in {*arguments, *required}:
        value, schema = arguments.get(key), properties.get(key, {})
        if type(value) is not TYPES.get(schema.get("type")) or ("minimum" in schema and value < 1):
            raise Refused(f"Invalid {key}")
    if state.get("aborted"):
        raise Refused("The current transaction is aborted")
    with nullcontext() if "no-lock" in ON or name == "about" else storing:
        return globals()[name](**arguments)


def result_of(method, params):
    if method == "initialize":
        offered = {
            "capabilities": {"tools": {}, "prompts": {}},
            "serverInfo": {"name": "tasks", "version": "1"},
        }
        return {"protocolVersion": params["protocolVersion"], **offered}
    if method == "tools/list":
        schemas = (
            {"type": "object", "properties": own, "required": names} for own, names in SCHEMAS.values()
        )
        return {
            "tools": [{"name": name, "inputSchema": own} for name, own in zip(SCHEMAS, schemas, strict=True)]
        }
    if method == "prompts/list":
        arguments = [{"name": "task_id", "required": True}] if "plans-one" in ON else []
        return {"prompts": [{"name": "plan", "arguments": arguments}]}
    if method == "prompts/get":
        if "plans-one" in ON:
            raise LookupError(0, "Nothing was found")
        if "broken-prompt" in ON:
            raise LookupError(0, "1 validation error for GetPromptResult")
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Plan my day."}}]}
    if method != "tools/call":
        if method != "ping":
            raise LookupError(-32601, "Method not found")
        return {}
    try:
        value = call(params["name"], params.get("arguments", {}))
    except (Refused, OSError, UnicodeError) as error:
        return {"content": [{"type": "text", "text": ascii(str(error))[1:-1]}], "isError": True}
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def response_to(message):
    try:
        body = {"result": result_of(message["method"], message.get("params", {}))}
    except LookupError as error:
        body = {"error": {"code": error.args[0], "message": error.args[1]}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}, ensure_ascii=False)


def answer(message):
    line = response_to(message)
    with printing:
        try:
            print(line, flush=True)
        except UnicodeError:
            os._exit(1)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body="", session=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", session or self.headers["Mcp-Session-Id"])
        self.end_headers()
        self.wfile.write(body.encode())

    def do_DELETE(self):
        state["leaked"] += [state["sessions"].pop(self.headers["Mcp-Session-Id"])] * ("leaks" in ON)
        state["aborted"] = "closes-shared" in ON
        self.reply(204)

    def do_POST(self):
        message, session = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), None
        if message["method"] == "initialize":
            state["sessions"][session := uuid.uuid4().hex] = os.urandom(10_000)
        self.reply(200, response_to(message), session) if "id" in message else self.reply(202)


if "PORT" in os.environ:
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
if "creates-once" in ON:
    STORE.with_name("index").mkdir()
if "default-streams" not in ON:
    sys.stdout.reconfigure(encoding="utf-8")
for request in map(json.loads, sys.stdin.buffer):
    if request["method"] == "notifications/cancelled" and "dies-on-cancel" in ON and state.get("getting"):
        os._exit(1)
    if "id" in request:
        threading.Thread(target=answer, args=(request,), daemon=True).start()
