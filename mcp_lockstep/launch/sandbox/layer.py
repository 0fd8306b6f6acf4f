"""The files that a sandboxed server sees: the machine's, under a layer that takes all that it writes.

The layer is one folder that mirrors the machine: a write to /a/b lands in `files/a/b`. It is the sandbox's
root, and the upper half of each overlay. An overlay also cuts off the Unix sockets below it.
"""

# Unlike Path's tests, those of os.path raise nothing for a name that is too long or may not be looked up.
# ruff: noqa: PTH110, PTH112, PTH113, PTH114

import os
import re
import shutil
import stat
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final, Literal

from mcp_lockstep.files import Entry, entries, stamp
from mcp_lockstep.launch.sandbox.paths import ServerPaths

_ROOT: Final = Path("/")
_SYSTEM: Final = ("boot", "etc", "nix", "snap", "sys", "usr")
# An overlay cannot rename a folder of its lower half, so small folders are copied into the layer.
_MOST_COPIED: Final = 200
_MOST_COPIED_BYTES: Final = 4 << 20
_MOST_SEARCHED: Final = 40
_NOT_COPIED: Final = re.compile(r"\..*|node_modules|__pycache__|site-packages|venv")
_LARGEST_COPIED_FILE: Final = 64 << 20
# Two writes within one tick of the file system's clock leave the same time on a file.
_TICK_NANOSECONDS: Final = 20_000_000
_NOT_COMPARED: Final = re.compile(
    r"(?i)\.?(?:.*[-_.])?caches?|__pycache__|.*\.pyc|_?logs?|.*\.log(?:\.\d+)?"
    r"|\.npm|\.venv|tsx-\d+|uv-\w+\.lock"
)
_LIBRARY_BYTE_CODE: Final = re.compile(
    r".*/(?:lib/python3[.\d]+|mcp_lockstep)/(?:.*/)?__pycache__/[^/]+\.pyc"
)

_Mount = Literal["overlay", "read-only", "empty", "real"]


class Layer:
    """A sandbox's files, as `options` for bubblewrap. A later mount lies on top of an earlier one."""

    def __init__(self, folder: Path, paths: ServerPaths) -> None:
        self.paths = paths
        self._folder, self._files = folder, folder / "files"
        self._files.mkdir()
        self.options: list[str] = []
        self._mounts: dict[Path, _Mount] = {}
        self._mount_points = _mount_points()
        self._mounted: set[str] = set()
        self._links: set[Path] = set()
        self._prepared: dict[str, tuple[int, ...]] = {}
        self._last_look: tuple[Mapping[str, int], Mapping[str, Entry | None]] = ({}, {})
        """When each path was last changed, and what `written` gave then."""

    def show_machine(self) -> None:
        """Give the server the machine's own files, with no layer on them."""
        self.options += ["--dev-bind", "/", "/"]
        self._mounts[_ROOT] = "real"

    def cover_machine(self, *, sockets: bool) -> None:
        """Put the layer on the machine's files. With `sockets`, its services stay in reach through /run."""
        self.options += ["--bind", str(self._files), "/", "--proc", "/proc", "--dev", "/dev"]
        self._mounts |= {_ROOT: "empty", Path("/proc"): "read-only"}
        for path in sorted(_ROOT.iterdir()):
            if path.name in ("dev", "proc") or (path.name == "run" and not sockets):
                self._make_folder(path)
            elif path.is_symlink():
                self._link(path)
            elif path.name in (*_SYSTEM, "run") or not path.is_dir() or self._has_mounts(path):
                self._mount("read-only", path)
            else:
                self._overlay(path)

    def show(self, readable: Iterable[Path], writable: Iterable[Path], emptied: Path | None) -> None:
        """Show these paths to the server, the `writable` ones for writing. Hide all else in `emptied`."""
        wanted = {self._followed(path): False for path in set(readable) if os.path.exists(path)}
        wanted |= {self._followed(path): True for path in writable}
        if emptied and wanted.get(emptied):
            emptied = None
        for path in sorted({*wanted, *filter(None, [emptied])}):  # Each folder comes before what it holds.
            mount, writes = self._mount_of(path), wanted.get(path, False)
            if path.parts[1:2] in ((), ("proc",), ("sys",)) or str(path) in ("/dev", "/run"):
                continue
            if path == emptied:
                self._empty(path)
            elif not os.path.isdir(path):
                self._show_file(path, mount, writes=writes)
            elif mount == "empty" or (mount == "read-only" and writes):
                self._overlay(path)
            elif mount == "overlay" and writes:
                self._make_folder(path)
        for link in (link for link in self._links if self._mount_of(link) == "empty"):
            self._link(link)

    def keep(self, path: Path) -> None:
        """Give the server the real file, folder or socket, with no layer on it."""
        self._mount("real", self._followed(path))

    def replace_file(self, path: Path, text: str) -> None:
        """Give the server this text in place of a file of the machine."""
        target = self._followed(path)
        if self._mount_of(target) not in ("read-only", "real"):  # As for a link into /run, which is empty.
            self._make_folder(target.parent).joinpath(target.name).write_text(text)
        elif target.is_file():
            own = self._folder / f"{len(self.options)}-{path.name}"
            own.write_text(text)
            self.options += ["--ro-bind", str(own), str(target)]

    def add_file(self, name: str, text: str) -> Path:
        """Give the server a file of the gate's own. Returns its path in the sandbox."""
        if self._mounts[_ROOT] == "real":
            (self._folder / name).write_text(text)
            return self._folder / name
        path = Path("/run/mcp-lockstep", name)
        self.replace_file(path, text)
        return path

    def cover_sockets(self) -> None:
        """Hide the Unix sockets in read-only mounts, since such a mount does not stop a connection."""
        listed = re.findall(r"(?m) (/.*)$", Path("/proc/net/unix").read_text(errors="surrogateescape"))
        for path in {Path(os.path.realpath(name)) for name in set(listed)}:
            with suppress(OSError):
                if self._mount_of(path) == "read-only" and path.is_socket():
                    self.options += ["--ro-bind", os.devnull, str(path)]

    def copy_small_folders(self, parents: Iterable[Path]) -> None:
        """Copy folders into the layer, as far as the limits go. Those nearest to `parents` come first."""
        queue = deque(dict.fromkeys(path.resolve() for path in parents))
        count, size = _MOST_COPIED, _MOST_COPIED_BYTES
        for _ in range(_MOST_SEARCHED):
            if not queue:
                return
            folder = queue.popleft()
            if self._mount_of(folder) != "overlay" or folder.parts[1] in _SYSTEM:
                continue
            # One that is in the layer already leads to a path of the server's, and stays as it is.
            is_free = not os.path.lexists(self._inside(folder))
            held = entries(folder, most=count + 1, skip=_is_byte_code) if is_free else []
            weight = sum(entry.status.st_size for entry in held)
            if is_free and len(held) < count and weight < size:
                count, size = count - len(held) - 1, size - weight
                self._copy_folder(folder, held)
            else:
                with suppress(OSError), os.scandir(folder) as found:
                    folders = (entry for entry in found if entry.is_dir(follow_symlinks=False))
                    below = sorted(entry.path for entry in folders if not _NOT_COPIED.fullmatch(entry.name))
                    queue.extend(map(Path, below[:_MOST_SEARCHED]))

    def finish(self) -> None:
        """Record what the layer holds, so that any later change counts as the server's."""
        # Bubblewrap makes these in the layer as it starts.
        self._mounted = {str(path) for mount in self._mounts for path in (mount, *mount.parents)}
        self._prepared = {entry.name: stamp(entry.status) for entry in self._entries()}

    def written(self) -> Mapping[str, Entry | None]:
        """What the server has made, changed or (None) deleted, by `ServerPaths.name_of`. Without caches."""
        # Most calls write nothing here. A new name changes the time of its folder.
        times, known = self._last_look
        with suppress(OSError):
            if times and all(os.lstat(path).st_ctime_ns == then for path, then in times.items()):
                return known
        settled = time.time_ns() - _TICK_NANOSECONDS
        times = {}
        with suppress(OSError):
            times[str(self._files)] = self._files.lstat().st_ctime_ns
        present = {entry.name: entry for entry in self._entries()}
        times |= {entry.path: entry.status.st_ctime_ns for entry in present.values()}
        known, newest = self._changed(present), max(times.values(), default=0)
        is_settled = newest < settled and newest % 10**9  # An old file system counts whole seconds.
        self._last_look = times if is_settled else {}, known
        return known

    def _changed(self, present: Mapping[str, Entry]) -> dict[str, Entry | None]:
        changed: dict[str, Entry | None] = dict.fromkeys(self._prepared.keys() - present.keys())
        for name, entry in present.items():
            if name in self._mounted:
                continue
            if stat.S_ISCHR(entry.status.st_mode):  # An overlay's mark for a deleted file.
                changed[name] = None
            elif stat.S_ISDIR(entry.status.st_mode):
                if name not in self._prepared and self._is_new_folder(Path(name)):
                    changed[name] = entry
            elif stamp(entry.status) != self._prepared.get(name):
                changed[name] = entry
        return {self.paths.name_of(name): entry for name, entry in changed.items()}

    def stamps(self) -> dict[str, object]:
        """A stamp for all that the layer holds but byte code, each folder before what it holds."""
        held = entries(self._files, "/", most=None, skip=_is_byte_code)
        return {name: _folder_stamp(path, status) or stamp(status) for name, path, status in held}

    def added_since(self, before: Mapping[str, object]) -> list[str] | None:
        """What to remove, last first, to get back to earlier `stamps`. None if removing is not enough."""
        now = self.stamps()
        if not before.items() <= now.items():
            return None
        added = []
        for name in (name for name in now if name not in before):
            if self._mount_of(Path(name)) == "empty" or not os.path.lexists(name):
                added.append(name)
            # An overlay copies each folder above a file that is written.
            elif now[name] != _folder_stamp(name, os.lstat(name)):
                return None
        return added

    def made_in(self, folder: Path) -> set[str]:
        """The names that are new in a folder, caches and logs too."""
        folder = folder.resolve()
        paths = (folder / inside.name for inside in self._inside(folder).glob("*"))
        new = (path for path in paths if str(path) not in self._prepared and not os.path.lexists(path))
        return {path.name for path in new}

    def as_found(self, name: str) -> Path | None:
        """The machine's file that the server saw under this name when it started, if any."""
        path = self.paths.existing(name)
        return path if path and (self._mount_of(path) != "empty" or str(path) in self._prepared) else None

    def keep_byte_code(self) -> None:
        """Let Python cache its libraries as it would outside, or each start would compile them all again."""
        for entry in entries(self._files, "/", most=None):
            if _LIBRARY_BYTE_CODE.fullmatch(entry.name):
                draft = Path(f"{entry.name}.{self._folder.name}")
                with suppress(OSError):
                    draft.parent.mkdir(exist_ok=True)
                    Path(shutil.copyfile(entry.path, draft)).replace(entry.name)

    def _entries(self) -> list[Entry]:
        def is_cache(entry: Entry) -> bool:
            # A project may itself lie below a folder such as ~/.cache.
            name = entry.name.rpartition("/")[2]
            return bool(_NOT_COMPARED.fullmatch(name)) and not self.paths.leads_to_server(entry.name)

        return entries(self._files, "/", skip=is_cache)

    def _is_new_folder(self, path: Path) -> bool:
        is_new = self._mount_of(path) == "empty" or not os.path.lexists(path)
        return is_new and not any(self._inside(path).glob("*"))  # Any other shows in what it holds.

    def _show_file(self, path: Path, mount: _Mount, *, writes: bool) -> None:
        if mount == "empty" and not path.is_relative_to("/dev"):
            self._make_folder(path.parent)
            # A database may keep its newest rows in a second file.
            for file in (path, *(Path(f"{path}-{ending}") for ending in ("wal", "shm", "journal"))):
                self._copy_file(file)
        elif mount == "overlay" and writes:
            self._make_folder(path.parent)
            if os.path.isfile(path) and (path.stat().st_uid, path.stat().st_gid) != (
                os.getuid(),
                os.getgid(),
            ):
                self._copy_file(path)  # An overlay cannot change a file of another owner or group.

    def _overlay(self, folder: Path) -> None:
        if not os.access(folder, os.R_OK | os.X_OK):
            return
        upper = self._make_folder(folder)
        if not self._has_mounts(folder):
            work = self._folder / f"work-{len(self.options)}"
            work.mkdir()
            self._mounts[folder] = "overlay"
            self.options += ["--overlay-src", str(folder), "--overlay", str(upper), str(work), str(folder)]
            return
        # An overlay cannot have another mount below it, so this folder is put together from its parts.
        self._empty(folder)
        for path in sorted(folder.iterdir()):
            if path.is_symlink():
                self._link(path)
            elif path in self._mount_points or (os.path.isdir(path) and self._has_mounts(path)):
                self._mount("read-only", path)
            elif os.path.isdir(path):
                self._overlay(path)
            else:
                self._copy_file(path)

    def _empty(self, folder: Path) -> None:
        if os.path.isdir(folder):
            self._mounts[folder] = "empty"
            self.options += ["--bind", str(self._make_folder(folder)), str(folder)]

    def _mount(self, kind: _Mount, path: Path) -> None:
        if os.access(path, os.R_OK) or kind == "real":
            self._mounts[path] = kind
            self.options += ["--bind-try" if kind == "real" else "--ro-bind-try", str(path), str(path)]

    def _copy_file(self, file: Path) -> None:
        with suppress(OSError):
            if file.is_file() and file.stat().st_size > _LARGEST_COPIED_FILE:
                self._mount("read-only", file)
            elif file.is_file():
                shutil.copy2(file, self._inside(file))

    def _copy_folder(self, folder: Path, held: Iterable[Entry]) -> None:
        copy = self._make_folder(folder)
        try:
            for entry in held:
                if stat.S_ISDIR(entry.status.st_mode):
                    (copy / entry.name).mkdir(stat.S_IMODE(entry.status.st_mode))
                elif stat.S_ISREG(entry.status.st_mode) or stat.S_ISLNK(entry.status.st_mode):
                    shutil.copy2(entry.path, copy / entry.name, follow_symlinks=False)
            os.setxattr(copy, "user.overlay.opaque", b"y")  # The copy hides the original.
        except OSError:
            return  # The original then shows through the part that was copied.

    def _make_folder(self, folder: Path) -> Path:
        """Make a folder in the layer, as the user's: an overlay cannot write below another owner's."""
        inside = self._inside(folder)
        if not inside.is_dir():
            self._make_folder(folder.parent)
            inside.mkdir()
            with suppress(OSError):
                inside.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        return inside

    def _link(self, link: Path) -> None:
        with suppress(OSError):
            self._make_folder(link.parent).joinpath(link.name).symlink_to(link.readlink())

    def _followed(self, path: Path) -> Path:
        """Resolve a path, and note the links on the way."""
        real = Path(os.path.realpath(path))
        if real == path or os.path.islink(real):  # A loop of links stays a link.
            return real
        step = self._followed(path.parent) / path.name
        if os.path.islink(step):
            self._links.add(step)
            self._followed(step.parent / step.readlink())
        return real

    def _mount_of(self, path: Path) -> _Mount:
        return next(self._mounts[folder] for folder in (path, *path.parents) if folder in self._mounts)

    def _has_mounts(self, folder: Path) -> bool:
        return any(str(point).startswith(f"{folder}/") for point in self._mount_points)

    def _inside(self, path: Path) -> Path:
        return Path(f"{self._files}{path}")


def _is_byte_code(entry: Entry) -> bool:
    return entry.name.endswith("__pycache__")


def _folder_stamp(path: str, status: os.stat_result) -> tuple[int, bool] | None:
    """A folder's mode, and whether it hides the machine's folder of its name. None for a file."""
    if not stat.S_ISDIR(status.st_mode):
        return None
    with suppress(OSError):
        return status.st_mode, bool(os.getxattr(path, "user.overlay.opaque"))
    return status.st_mode, False


def _mount_points() -> set[Path]:
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    names = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split()[4]) for line in lines)
    return {Path(os.fsdecode(name)) for name in names}
