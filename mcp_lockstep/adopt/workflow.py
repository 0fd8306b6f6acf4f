"""The GitHub workflows that run the gate on existing servers: writing them, and bringing them up to date.

CI never installs mcp-lockstep by name: it is not on PyPI, and anyone could put something else there.

A workflow ends with a short hash of each line as it was written: the third text of a three-way merge.
"""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from importlib import metadata
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit, urlunsplit
from urllib.request import url2pathname

from mcp_lockstep import documents
from mcp_lockstep.adopt.project import is_in_checkouts, versions_for, workspace_root
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import member
from mcp_lockstep.documents.yaml12 import flow
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import git_answer
from mcp_lockstep.secrets.ci import secret_name
from mcp_lockstep.toolchain.installs import NODE_INSTALLS
from mcp_lockstep.toolchain.newest_release import newest_release
from mcp_lockstep.toolchain.wheels import own_wheel


def installed_from() -> dict[str, Any]:
    """The record that installers keep (direct_url.json), or nothing."""
    try:
        record = json.loads(metadata.distribution("mcp-lockstep").read_text("direct_url.json") or "{}")
    except (metadata.PackageNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def source_for_ci(record: dict[str, Any], repository: Path) -> str | None:
    """The source from which CI can install mcp-lockstep, or None if only this machine can reach it."""
    url = urlsplit(record.get("url", ""))
    if url.scheme == "file" and "archive_info" in record:
        archive = Path(url2pathname(url.path))
        return (
            f"./{archive.relative_to(repository).as_posix()}" if archive.is_relative_to(repository) else None
        )
    if url.scheme in ("file", "ssh") or not url.hostname:  # A runner has no SSH key.
        return None
    # A user name or a query string may be a credential.
    source = urlunsplit((url.scheme, url.netloc.rpartition("@")[2], url.path, "", ""))
    if vcs := record.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    fragment = {
        "sha256": record.get("archive_info", {}).get("hashes", {}).get("sha256"),
        "subdirectory": record.get("subdirectory"),
    }
    return f"{source}#{'&'.join(f'{key}={value}' for key, value in fragment.items() if value)}".rstrip("#")


def pinned_source(root: Path, repository: Path, *, vendor: bool) -> tuple[str, dict[Path, bytes]]:
    """From where CI is to install mcp-lockstep, and the wheel to write if it cannot fetch this copy."""
    reachable, earlier = source_for_ci(installed_from(), repository), source_in(path_of(root, repository))
    if not (vendor or _VENDORED.fullmatch(earlier or "")) and (source := reachable or earlier):
        return source, {}
    # Go would look for all its modules in vendor/. Other languages have git ignore that folder.
    is_taken = (root / "go.mod").exists() or git_answer(root, "check-ignore", "vendor/")
    wheel = own_wheel()
    kept = root / (".vendor" if is_taken else "vendor") / wheel.name
    return f"./{kept.relative_to(repository).as_posix()}", {kept: wheel.read_bytes()}


def remove_unused_wheels(root: Path, repository: Path) -> None:
    """Delete the wheels that an earlier `init` wrote, once no workflow names them."""
    workflows = b"".join(file.read_bytes() for file in repository.glob(".github/workflows/*.y*ml"))
    for folder in ("vendor", ".vendor"):
        for wheel in root.glob(f"{folder}/mcp_lockstep-*-0s*.whl"):
            if wheel.name.encode() not in workflows:
                wheel.unlink()


SOURCE_VARIABLE: Final = "MCP_LOCKSTEP_SOURCE"
SETUP_ACTION: Final = ".github/actions/lockstep-setup"
_VENDORED: Final = re.compile(r"\./.*vendor/mcp_lockstep-[^/]+-0[gs][0-9a-f]+-[^/]+")

_WORKFLOW: Final = """\
name: {title}

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]

permissions: {{}}

env:
{source}
concurrency:
  # A push is never cancelled: the next one is compared with it, and would not see its breaks.
  group: ${{{{ github.workflow }}}}-${{{{ github.event.pull_request.number || github.sha }}}}
  cancel-in-progress: true

jobs:
  plan:
    name: List the eras and versions of lockstep.yml
    outputs:
      matrix: ${{{{ steps.list.outputs.matrix }}}}
{start}{install}\
      - id: list
        name: List them
        run: |
          matrix=$(mcp-lockstep gate --matrix --list)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  check:
    name: ${{{{ matrix.cell }}}} on ${{{{ matrix.os }}}}
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{{{ fromJSON(needs.plan.outputs.matrix) }}}}
{start_on_os}{node}{setup}{build}{install}{sandbox}\
      - name: Run the gate
        env:
{required}\
          CELL: ${{{{ matrix.cell }}}}
{secrets}\
        run: mcp-lockstep gate --cell "$CELL" --format github

  # Make this the required check of your branch: its name does not change with the matrix.
  gate:
    name: {title}
    needs: [plan, check]
    if: ${{{{ always() }}}}
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
      - name: Fail unless every cell passed
        env:
          RESULT: ${{{{ needs.check.result }}}}
        run: test "$RESULT" = success
"""
_SCHEDULED_WORKFLOW: Final = """\
name: {title}

on:
  schedule:
    - cron: "23 5 * * {days}"
  workflow_dispatch:

permissions: {{}}

env:
{source}
concurrency:
  group: ${{{{ github.workflow }}}}
  cancel-in-progress: true

jobs:
{job}\
{start}{node}{setup}{build}{install}{sandbox}\
      - name: Check them
        env:
{required}{secrets}{run}\
"""
_NEWEST: Final = {
    "days": "*",
    "job": "  newest:\n    name: Check the newest release of each server against its pin\n",
    "run": "        # The first start of a release includes its download.\n"
    "        run: mcp-lockstep check --newest --timeout 180 --format github\n",
}
_FRESH: Final = {
    "days": "1",
    "job": "  fresh:\n    name: Install each package with the newest dependencies that it allows\n",
    "run": "        run: mcp-lockstep gate --cell fresh --format github\n",
}
_START: Final = """\
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read # to check out the code
    defaults:
      run:
        shell: bash
{defaults}\
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: {depth}
          persist-credentials: false
{submodules}\
      - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
"""
_SUBMODULES: Final = "          submodules: recursive\n"
_FORCED_PUSH: Final = """\
      - name: Fetch the commit that a forced push replaced
        if: ${{ github.event.forced }}
        continue-on-error: true # The gate says so if it lacks that commit.
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.before }}
          persist-credentials: false
          fetch-depth: 0
"""
_ALLOW_SANDBOX: Final = """\
      - name: Allow the user namespaces that the sandbox needs
        if: ${{ runner.os == 'Linux' }}
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
"""
_REQUIRE_SANDBOX: Final = "          MCP_LOCKSTEP_SANDBOX: ${{ runner.os == 'Linux' && 'required' || '' }}\n"
# Node 25 and later have no corepack. With --force, npm replaces the runner's own yarn.
_COREPACK: Final = "command -v corepack || npm install --global --force corepack"
_INSTALL: Final = """\
      - name: Install mcp-lockstep
        working-directory: .
        run: |
          : "${{{variable}:?fill it in, in this workflow}}"
          uv tool install --python ">=3.10" "mcp-lockstep @ ${variable}"
"""
_SETUP: Final = f"""\
      - name: Your own set-up steps
        if: ${{{{ hashFiles('{SETUP_ACTION}/action.y*ml') }}}}
        uses: ./{SETUP_ACTION} # zizmor: ignore[self-repository]
"""
_NODE: Final = """\
      - uses: actions/setup-node@820762786026740c76f36085b0efc47a31fe5020 # v7.0.0
        with:
          node-version: {version}
          package-manager-cache: false
"""
# The first file that a project has says how to install it.
_PYTHON_INSTALLS: Final = {
    "uv.lock": "uv sync --locked --all-packages",
    "requirements.txt": "uv venv && uv pip install -r requirements.txt",
    "pyproject.toml": "uv venv && uv pip install -e .",
}


@dataclass(frozen=True)
class Workflow:
    path: Path
    text: str
    builds: bool
    """Whether the workflow knows how to install the server."""


def workflow_for(
    root: Path, repository: Path, servers: Sequence[Server], variables: Sequence[str], source: str
) -> Workflow:
    """The workflow that runs each cell of the gate on every change."""
    # The gate installs a Python project itself, once for each version. A published server needs no build.
    own = [server for server in servers if not server.url and not newest_release(server.command)]
    unbuilt = [server for server in own if server.runtime != "python"]
    declared = [server for server in unbuilt if server.build]
    build = "".join(_build_steps(root, repository, npm_build=declared != unbuilt)) if unbuilt else ""
    builds = bool(build) or declared == unbuilt
    hint = "" if builds else "      # Add the steps that build or install your server here.\n"
    path, parts = _common_parts(root, repository, "", variables, source)
    node = _NODE.format(version="${{ matrix.node }}")
    start = parts["start"].replace("ubuntu-latest", "${{ matrix.os }}-latest", 1)
    parts["start_on_os"] = start.replace("    steps:\n", f"    steps:\n{_FORCED_PUSH}", 1)
    return Workflow(path, _WORKFLOW.format(**parts, node=node, build=build or hint), builds)


def scheduled_workflow_for(root: Path, repository: Path, variables: Sequence[str], source: str) -> Workflow:
    """The workflow that checks each server's newest release against its contract, every day."""
    path, parts = _common_parts(root, repository, "newest", variables, source)
    text = _SCHEDULED_WORKFLOW.format(**parts, **_NEWEST, node=_NODE.format(version='"24"'), build="")
    return Workflow(path, text, builds=True)


def fresh_workflow_for(
    root: Path, repository: Path, servers: Sequence[Server], variables: Sequence[str], source: str
) -> Workflow:
    """The workflow that checks the packages each week.

    It is a file of its own, since GitHub turns off a whole workflow with a schedule in an idle repo.
    """
    path, parts = _common_parts(root, repository, "fresh", variables, source)
    unbuilt = [server for server in servers if server.runtime != "python"]
    npm_build = not all(server.build for server in unbuilt)
    build = "".join(_build_steps(root, repository, npm_build=npm_build)) if unbuilt else ""
    node = _NODE.format(version=json.dumps(versions_for(servers).get("node", ["24"])[0]))
    return Workflow(path, _SCHEDULED_WORKFLOW.format(**parts, **_FRESH, node=node, build=build), builds=True)


def as_first_written(text: str) -> str:
    """A workflow as `init` wrote it before it kept a record of its lines."""
    for added in (_FORCED_PUSH, _ALLOW_SANDBOX, _REQUIRE_SANDBOX, _SUBMODULES, f"          {_COREPACK}\n"):
        text = text.replace(added, "")
    text = re.sub(rf"{re.escape(_SETUP)}(?:        .*\n)*| \|\| vars\.\w+ \|\| env\.\w+", "", text)
    return re.sub(r"        env:\n(?=        #)", "", text)


def path_of(root: Path, repository: Path, purpose: str = "") -> Path:
    """GitHub reads workflows only in the repository's root, so a server in a folder lends its name to one."""
    words = re.findall(r"[A-Za-z0-9_]+", f"{root.relative_to(repository).as_posix()} {purpose}")
    return repository / ".github" / "workflows" / f"{'-'.join(['mcp-lockstep', *words])}.yml"


def _common_parts(
    root: Path, repository: Path, purpose: str, variables: Sequence[str], source: str
) -> tuple[Path, dict[str, str]]:
    path, folder = path_of(root, repository, purpose), root.relative_to(repository)
    defaults = f"        working-directory: {_literal(folder.as_posix())}\n"
    depth = "1" if purpose == "newest" else "0 # the gate reads the contract of an earlier commit"
    submodules = _SUBMODULES if (repository / ".gitmodules").exists() else ""
    # The last choice keeps a value that the owner's set-up steps have exported.
    secrets = "".join(
        f"          {flow(name)}: ${{{{ secrets.{stored} || vars.{stored} || env.{name} }}}}\n"
        for name, stored in zip(variables, map(secret_name, variables), strict=True)
    )
    return path, {
        "title": path.stem,
        "start": _START.format(defaults=defaults if folder.parts else "", depth=depth, submodules=submodules),
        "sandbox": _ALLOW_SANDBOX,
        "required": _REQUIRE_SANDBOX,
        "install": _INSTALL.format(variable=SOURCE_VARIABLE),
        "source": f"  {SOURCE_VARIABLE}: {_literal(source)}\n",
        "setup": _SETUP + (f"        env:\n{secrets}" if secrets else ""),
        "secrets": secrets,
    }


def _build_steps(root: Path, repository: Path, *, npm_build: bool) -> Iterator[str]:
    """`npm_build` is for a server without `build`, which the gate does not build."""
    for manifest, installs, then in (
        ("package.json", NODE_INSTALLS, "npm run build --if-present" if npm_build else ""),
        ("pyproject.toml", _PYTHON_INSTALLS, 'echo "$PWD/.venv/bin" >> "$GITHUB_PATH"'),
    ):
        folder = workspace_root(root, repository, manifest)
        commands = (command for file, command in installs.items() if is_in_checkouts(folder / file))
        if install := next(commands, None):
            first = _COREPACK if install.startswith(("pnpm", "yarn")) else ""
            install = f"corepack enable && {install}" if first else install
            if folder != root:
                up = "/".join(".." for _ in root.relative_to(folder).parts)
                install, then = f"(cd {up} && {install})", then.replace("$PWD", f"$PWD/{up}")
            yield "      - name: Install the server\n        run: |\n"
            yield from (f"          {line}\n" for line in (first, install, then) if line)


def _literal(text: str) -> str:
    """Text that GitHub does not take for an expression."""
    return flow(text.replace("${{", "${{ '${{' }}"))


_HEADING: Final = (
    "# With these hashes of its lines, `mcp-lockstep init` updates this file and keeps your edits.\n"
)
_RECORD: Final = re.compile(rf"(?m)^\n?{re.escape(_HEADING)}((?:# [0-9a-f]+\n)*)")
_SOURCE: Final = re.compile(rf"(?m)^(?:  # FILL IN.*\n(?:  #.*\n)*)?  {SOURCE_VARIABLE}:.*\n")
_HASH_LENGTH: Final = 4


@dataclass(frozen=True)
class Update:
    text: str
    unapplied: tuple[str, ...] = ()
    """The new lines that would have replaced an edit."""


@dataclass(frozen=True)
class _Edit:
    """These lines take the place of those from `start` to `end` in the text as it was written."""

    start: int
    end: int
    lines: tuple[str, ...]

    def overlaps(self, other: "_Edit") -> bool:
        return self.start < other.end and other.start < self.end


def with_record(text: str, written: str | None = None) -> str:
    hashes = textwrap.wrap("".join(_hashes(written or text)), 25 * _HASH_LENGTH)
    return f"{text}\n{_HEADING}" + "".join(f"# {line}\n" for line in hashes)


def source_in(path: Path) -> str | None:
    """The source of mcp-lockstep that an existing workflow names."""
    try:
        data = documents.read(path).data
    except InputError:
        return None
    source = member(data, "env").get(SOURCE_VARIABLE) if isinstance(data, dict) else None
    return str(source) if source else None


def updated(existing: str, new: str) -> Update | None:
    """The new workflow with its owner's edits. None if `existing` is not ours, or the merge is no YAML."""
    text = existing.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n") + "\n"
    if record := _RECORD.search(text):
        written = re.findall(f"[0-9a-f]{{{_HASH_LENGTH}}}", record[1])
        text = text.replace(record[0], "")
    elif source := _SOURCE.search(text):
        written = _hashes(_SOURCE.sub(lambda _: source[0], as_first_written(new)))
    else:
        return None
    owners, unapplied = _edits(written, text), []
    edits = list(owners)
    for edit in _edits(written, new):
        # A secret that the owner has passed on already would become a second key of that name.
        lines = [
            line for line in edit.lines if not ("${{ secrets." in line and line.split(":")[0] + ":" in text)
        ]
        joins_a_step = edit.start == edit.end and "        env:\n" not in edit.lines
        if any(own.lines == edit.lines and own.start == edit.start for own in owners):
            continue
        if any(map(edit.overlaps, owners)):
            unapplied += ["".join(edit.lines).rstrip()] if edit.lines else []
        else:
            edits.append(_Edit(edit.start, edit.end, tuple(lines if joins_a_step else edit.lines)))
    merged = with_record(_applied(written, text, edits), new)
    try:
        documents.parse(merged.encode(), "workflow.yml")
    except InputError:
        return None
    return Update(merged.replace("\n", "\r\n") if "\r\n" in existing else merged, tuple(unapplied))


def _hashes(text: str) -> list[str]:
    return [hashlib.sha256(line.rstrip().encode()).hexdigest()[:_HASH_LENGTH] for line in _lines(text)]


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n", text)


def _edits(written: Sequence[str], text: str) -> list[_Edit]:
    steps = SequenceMatcher(None, written, _hashes(text), autojunk=False).get_opcodes()
    lines = _lines(text)
    return [
        _Edit(start, end, tuple(lines[low:high])) for tag, start, end, low, high in steps if tag != "equal"
    ]


def _applied(written: Sequence[str], text: str, edits: Sequence[_Edit]) -> str:
    """A line that no edit touches comes from `text`. Of two insertions at one place, the earlier is first."""
    lines, blocks = _lines(text), SequenceMatcher(None, written, _hashes(text), autojunk=False)
    kept = {
        start + offset: lines[low + offset]
        for start, low, size in blocks.get_matching_blocks()
        for offset in range(size)
    }
    result, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        result += [*(kept[index] for index in range(done, edit.start)), *edit.lines]
        done = edit.end
    return "".join([*result, *(kept[index] for index in range(done, len(written)))])
