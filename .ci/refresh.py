"""Moves this repo's pins and locks to their newest releases: `bash test.sh nox -s refresh`.

Name parts to refresh only those: pins, locks, npm, actions. `--keep` relocks without upgrading.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
WITHOUT_AUTH = [
    f"--no-emit-package={name}" for name in ("pyjwt", "trustme", "cryptography", "cffi", "pycparser")
]
LOCKS = {
    "mcp_lockstep/toolchain/locks/gate.txt": ["pyproject.toml", "--group=gate", *WITHOUT_AUTH],
    "mcp_lockstep/toolchain/locks/agent.txt": [
        "pyproject.toml",
        "--extra=agent",
        "--group=gate",
        *WITHOUT_AUTH,
    ],
    "mcp_lockstep/toolchain/locks/auth.txt": ["--group=auth"],
    # The gate's own libraries come first on the import path, so this lock must agree with them.
    "mcp_lockstep/toolchain/locks/openapi.txt": [
        "--group=openapi",
        "--constraints=mcp_lockstep/toolchain/locks/gate.txt",
    ],
    "mcp_lockstep/toolchain/locks/mongodb.txt": ["--group=mongodb"],
    "mcp_lockstep/toolchain/locks/fetch.txt": ["--group=fetch"],
    "mcp_lockstep/toolchain/locks/watch.txt": ["--group=watch"],
    "template/requirements.txt": ["--group=new"],
    "tests/requirements.txt": ["pyproject.toml", "--extra=agent", "--group=dev"],
}
COMPILE = ["uv", "pip", "compile", "--quiet", "--no-header", "--no-annotate"]
PIN = re.compile(r'"([\w.-]+)(\[\w+\])?==([\w.]+)(; [^"]+)?"')
ACTION = re.compile(r"([\w-]+/[\w-]+)@[0-9a-f]{40} # v[\d.]+")


def output(*command: str, cwd: Path = ROOT, stdin: str = "") -> str:
    return subprocess.check_output(command, cwd=cwd, input=stdin, text=True, timeout=600)


def rewrite(path: Path, text: str) -> None:
    if text != path.read_text("utf-8"):
        draft = path.with_name(f".{path.name}.tmp")
        draft.write_text(text, "utf-8")
        draft.replace(path)
        print(f"refreshed {path.relative_to(ROOT)}")


def pins() -> None:
    """Each exact pin becomes the newest release that installs on the oldest Python that it is for."""

    def newest(pin: re.Match[str]) -> str:
        name, extra, _, marker = pin.groups("")
        oldest = floor[1] if (floor := re.search(r">= '([\d.]+)'", marker)) else "3.10"
        line = output(*COMPILE, "--no-deps", f"--python-version={oldest}", "-", stdin=name)
        return f'"{name}{extra}=={line.strip().partition("==")[2]}{marker}"'

    for path in (ROOT / "pyproject.toml", ROOT / "python/pyproject.toml"):
        rewrite(path, PIN.sub(newest, path.read_text("utf-8")))


def locks() -> None:
    options = ["--universal", "--generate-hashes", "--python-version=3.10"]
    options += [] if "--keep" in sys.argv else ["--upgrade"]
    for lock, sources in LOCKS.items():
        output(*COMPILE, *options, *sources, f"--output-file={lock}")


def npm() -> None:
    for manifest in output("git", "ls-files", "--", "*package.json", ":!tests", ":!benchmarks").splitlines():
        path = ROOT / manifest
        package = json.loads(path.read_bytes())
        for wanted in (package.get("dependencies", {}), package.get("devDependencies", {})):
            for name, declared in wanted.items():
                version = declared.removeprefix("^")
                # Node's types follow the oldest Node that we support; a pre-release follows its own line.
                spec = f"^{version}" if name == "@types/node" or "-" in version else "latest"
                found = json.loads(output("npm", "view", "--json", f"{name}@{spec}", "version"))
                newest = found if isinstance(found, str) else max(found, key=numbers)
                wanted[name] = declared.replace(version, newest)
        rewrite(path, json.dumps(package, indent=2) + "\n")
        output("npm", "update", "--package-lock-only", "--omit-lockfile-registry-resolved", cwd=path.parent)


def actions() -> None:
    newest: dict[str, str] = {}
    for name in output("git", "grep", "-lE", "@[0-9a-f]{40} # v", "--", ":!tests").splitlines():
        text = (ROOT / name).read_text("utf-8")
        for action in set(ACTION.findall(text)) - newest.keys():
            refs = output("git", "ls-remote", "--tags", f"https://github.com/{action}")
            # An annotated tag is listed twice, its commit last.
            tags = {
                tag: commit
                for commit, tag in re.findall(r"(\w+)\trefs/tags/(v\d+\.\d+\.\d+)(?:\^\{\})?\n", refs)
            }
            tag = max(tags, key=numbers)
            newest[action] = f"{action}@{tags[tag]} # {tag}"
        rewrite(ROOT / name, ACTION.sub(lambda use: newest[use[1]], text))


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pins, locks, npm, actions)}
    chosen = [word for word in sys.argv[1:] if word != "--keep"] or list(parts)
    if unknown := set(chosen) - parts.keys():
        sys.exit(f"unknown part {unknown.pop()!r}; choose from {', '.join(parts)}")
    for part in chosen:
        parts[part]()
