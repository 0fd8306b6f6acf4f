"""The probe in a Python process, which finds it through PYTHONPATH. ../probe.py asks the questions.

It runs in the server's own Python, so it needs only the standard library. It uses the hooks that
coverage.py is built on: that library's fast tracer fits one version of Python, and its slow one nearly
triples the time that a server takes to start.
"""

from __future__ import annotations

import _thread
import atexit
import builtins
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Importing pathlib would slow every start.
# ruff: noqa: PTH118, PTH120, PTH123
FOLDER = os.path.dirname(__file__)
with open(os.path.join(FOLDER, "settings.json"), "rb") as file:
    SETTINGS = json.load(file)
TOOL = 4  # An id of sys.monitoring that Python reserves for nobody.

monitoring = getattr(sys, "monitoring", None)
numbers = {name: number for number, name in enumerate(SETTINGS["files"])}
plain_import = builtins.__import__
loaded: list[str] = []
setters: dict[str, int] = {}
"""The modules that set a variable or changed the folder, each with how many files had been loaded by then."""
tracers: dict[object, Any] = {}
run: set[tuple[str, int]] = set()


@lru_cache(None)
def number_of(name: str) -> int | None:
    return numbers.get(os.path.realpath(name))


def on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.putenv", "os.unsetenv", "os.chdir") and not numbers:
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        setters.setdefault(os.path.realpath(frame.f_code.co_filename), len(loaded))
    if event != "exec" or not isinstance(arguments[0], CodeType):
        return
    if not numbers:
        loaded.append(os.path.realpath(arguments[0].co_filename))
    elif number_of(arguments[0].co_filename) is not None:
        watch(arguments[0])


def watch(code: CodeType) -> None:
    if monitoring is None:
        tracers[code.co_filename] = tracer_for(code.co_filename)
        sys.settrace(on_call)
        threading.settrace(on_call)
        return
    monitoring.set_local_events(TOOL, code, monitoring.events.LINE)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            watch(constant)


def on_line(code: CodeType, line: int) -> object:
    run.add((code.co_filename, line))
    return monitoring and monitoring.DISABLE


def on_call(frame: FrameType, event: str, value: object) -> Any:
    # This runs for every function of every library, and `frame.f_code` would run `on_audit` too.
    return tracers.get(frame.f_globals.get("__file__"))


def tracer_for(name: str) -> Any:
    def on_step(frame: FrameType, event: str, value: object) -> Any:
        if event == "line":
            run.add((name, frame.f_lineno))
        return on_step

    return on_step


def untraced_import(*arguments: Any, **options: Any) -> Any:
    """Before Python 3.12 tracing slows all code, so pause it while libraries load. `watch` resumes it."""
    tracer = sys.gettrace()
    if tracer is not on_call:
        return plain_import(*arguments, **options)
    sys.settrace(None)
    try:
        return plain_import(*arguments, **options)
    finally:
        sys.settrace(tracer)


def hide() -> None:
    """Undo what the server's calls could see of the probe."""
    if builtins.__import__ is untraced_import:
        builtins.__import__ = plain_import
    for name, added in SETTINGS["variables"].items():
        if rest := os.environ.pop(name, "").replace(added, "").strip(os.pathsep + " "):
            os.environ[name] = rest


def report() -> bytes:
    lines = [run.pop() for _ in range(len(run))]
    if monitoring:
        monitoring.restart_events()
    pairs = [(number_of(name), line) for name, line in lines]
    answer = {"lines": pairs} if numbers else {"loaded": loaded, "setters": setters, "python": sys.executable}
    return json.dumps(answer).encode() + b"\n"


def serve(channel: socket.socket) -> None:
    with suppress(OSError):
        while question := channel.recv(1):
            if question == b"s":
                hide()
            channel.sendall(report())


def connect() -> None:
    global channel
    address = SETTINGS["address"]
    with suppress(OSError):
        channel = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
        channel.connect(address if isinstance(address, str) else ("127.0.0.1", address))
        _thread.start_new_thread(serve, (channel,))  # The server's `threading` does not list it.


def finish() -> None:
    with suppress(OSError):
        channel.sendall(report())


channel: socket.socket
connect()
atexit.register(finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: channel.close())
if monitoring:
    monitoring.use_tool_id(TOOL, "mcp-lockstep")
    monitoring.register_callback(TOOL, monitoring.events.LINE, on_line)
elif numbers:
    builtins.__import__ = untraced_import
sys.addaudithook(on_audit)

# Give way to the `sitecustomize` that this one hides, if any.
sys.path.remove(FOLDER)
this = sys.modules.pop("sitecustomize")
with suppress(ImportError):
    plain_import("sitecustomize")
sys.modules.setdefault("sitecustomize", this)
