"""Holds a starting Python server once its libraries are imported, and forks it whenever ../forks.py asks.

The server's own Python loads this as `sitecustomize`, so it needs only the standard library. Its stdin and
stdout are a socket to the gate. Each child returns from here, and Python runs the server from its first line.
"""

from __future__ import annotations

import gc
import json
import os
import socket
import sys
from contextlib import suppress
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# ruff: noqa: PTH112, PTH114, PTH120, PTH123, PTH208
FOLDER = os.path.dirname(__file__)
with open(os.path.join(FOLDER, "settings.json"), "rb") as file:  # noqa: PTH118
    SETTINGS = json.load(file)
LIBRARIES = dict.fromkeys(SETTINGS["libraries"])
STANDARD = os.path.dirname(os.path.realpath(os.__file__))
importing = True


def watch_imports(event: str, arguments: tuple[Any, ...]) -> None:
    """Give up if a library uses state, or runs code that it did not run in a started server."""
    if not importing:
        return
    if event == "exec" and getattr(arguments[0], "co_filename", "").startswith("/"):
        name = os.path.realpath(arguments[0].co_filename)
        if name not in LIBRARIES and not name.startswith(STANDARD):
            os._exit(1)
    elif event == "socket.connect" or (
        event.startswith(("open", "os.", "sqlite3.")) and SETTINGS["scratch"] in str(arguments[:1])
    ):
        os._exit(1)


def import_libraries() -> None:
    global importing
    sys.addaudithook(watch_imports)
    roots = sorted({os.path.realpath(entry) + "/" for entry in sys.path}, key=len, reverse=True)
    for path in SETTINGS["libraries"][: SETTINGS["early"]]:
        name = next((path[len(root) : -len(".py")] for root in roots if path.startswith(root)), "")
        if name and not name.endswith("__main__"):
            with suppress(Exception):  # An optional module fails again in the server, which expects that.
                import_module(name.removesuffix("/__init__").replace("/", "."))
    importing = False
    sys.stdout.flush()


def random_generators() -> list[Any]:
    """Those that libraries have made. A fork would repeat their numbers."""
    kind = getattr(sys.modules.get("random"), "Random", None)
    found = [item for item in gc.get_objects() if type(item) is kind]
    return [*found, *filter(None, [sys.modules.get("numpy.random")])]


def leftovers() -> list[str]:
    """The sandbox's processes and shared memory."""
    return [*filter(str.isdigit, os.listdir("/proc")), *os.listdir("/dev/shm")]


def prepare() -> list[Any]:
    """Import the libraries, and give up if that leaves what forks cannot share. Returns the generators."""
    descriptors = os.listdir("/proc/self/fd")
    import_libraries()
    generators = random_generators()
    gc.freeze()  # Or each child's collector would copy all of the memory.
    if not os.fork():  # Some libraries end their threads for a fork. No child would have any others.
        os._exit(0)
    os.wait()
    if os.listdir("/proc/self/fd") != descriptors or len(os.listdir("/proc/self/task")) > 1:
        os._exit(1)
    return generators


def serve(channel: socket.socket) -> list[int]:
    """Returns only in a child, with its pipes. A request is `f` with those, or `r` with paths to remove."""
    at_rest = leftovers()
    answer: object = "ready"
    while True:
        channel.sendall(json.dumps(answer).encode() + b"\n")
        request, pipes, _, _ = socket.recv_fds(channel, 1, 3)
        if request == b"r":
            with channel.makefile("rb") as lines:
                for path in json.loads(lines.readline()):
                    (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
            answer = leftovers() == at_rest
        elif not request:
            os._exit(0)
        elif child := os.fork():
            for pipe in pipes:
                os.close(pipe)
            answer = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), leftovers() == at_rest]
        else:
            return pipes


def become_a_fork() -> None:
    if not os.path.sameopenfile(0, 1):  # A wrapper filters what the server reads or writes.
        os._exit(1)
    with socket.socket(fileno=os.dup(0)) as channel:
        os.dup2(2, 1)
        generators = prepare()
        for number, pipe in enumerate(serve(channel)):
            os.dup2(pipe, number)
            os.close(pipe)
    for generator in generators:
        generator.seed()
    os.environ[SETTINGS["mark"]] = os.urandom(8).hex()


sys.path.remove(FOLDER)
os.environ["PYTHONPATH"] = os.environ["PYTHONPATH"].replace(FOLDER, "").strip(":")
for variable in SETTINGS["added"]:
    if variable != "PYTHONPATH" or not os.environ[variable]:
        del os.environ[variable]
try:
    become_a_fork()
except BaseException:  # Python would report it, and then run the server on the gate's socket.
    os._exit(1)

# Give way to the `sitecustomize` that this one hides, such as the coverage probe's.
this = sys.modules.pop("sitecustomize")
with suppress(ImportError):
    import_module("sitecustomize")
sys.modules.setdefault("sitecustomize", this)
