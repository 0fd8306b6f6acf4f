"""Reading the case files, and choosing which cases run where. Each one that is left out is reported."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep import documents
from mcp_lockstep.cases.case import (
    QUESTION_KINDS,
    RECORDED,
    STEP_KINDS,
    Ask,
    Capture,
    Case,
    Override,
    Scope,
    ScriptedReply,
    Step,
    WithMode,
)
from mcp_lockstep.cases.mistakes import case_mistakes
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.documents import MAX_VALUES, Document, Pointer, display, read_text
from mcp_lockstep.documents.validate import likely_meant, suggestion, validate
from mcp_lockstep.documents.walk import values
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError

FileKind = Literal["case", "scenario"]

_SUFFIXES: Final = ("yml", "yaml", "json")
_READ: Final = re.compile(r"\.(ya?ml|json)\Z", re.IGNORECASE)
# Hidden files, editors' backups, files that were switched off on purpose, documentation and logs.
_IGNORED: Final = re.compile(
    r"^\.(?!(ya?ml|json)\Z)|~\Z|^#.*#\Z|^(readme|license)(\.txt)?\Z"
    r"|\.(bak|backup|old|orig|rej|save|sw[a-p]|te?mp|disabled|off|skip|example|sample|template"
    r"|j2|jinja|md|mdx|rst|log|jsonl|ndjson)\Z",
    re.IGNORECASE,
)
_FIRST_KEY: Final = re.compile(
    r'[-\[{\s]*"?(name|tags|servers|eras|files|env|as|setup|steps|tool|prompt|resource|task|system)"?\s*:'
)
_TELLING_KEY: Final = re.compile(r'\b(tool|resource|steps|arguments|expect)"?\s*:')
_LARGEST_SNIFFED: Final = 1024 * 1024


def find_files(path: Path, kind: FileKind) -> list[Path]:
    """The given file, or the files below a folder. Links are followed, and a folder is read once."""
    if not path.is_dir():
        return [path]
    files = list(_below(path, kind, set(), ()))
    if not files:
        wanted = "case file" if kind == "case" else kind
        raise InputError(f"{display(path)}: holds no {wanted} (.yml, .yaml or .json)")
    return sorted(files, key=Path.as_posix)


def _below(folder: Path, kind: FileKind, seen: set[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        raise InputError(f"{display(folder)}: is a link to a folder that holds it; remove the link")
    if real in seen:
        return
    seen.add(real)
    try:
        for entry in sorted(folder.iterdir(), key=Path.as_posix):
            if entry.is_dir():
                if not entry.name.startswith("."):
                    yield from _below(entry, kind, seen, (*above, real))
            elif not _IGNORED.search(entry.name) and _is_wanted(entry, kind):
                yield entry
    except OSError as error:
        raise InputError(f"{display(folder)}: cannot be read: {error.strerror}") from error


def _is_wanted(file: Path, kind: FileKind) -> bool:
    if not file.exists():
        raise InputError(f"{display(file)}: is a broken link; mend or remove it")
    if _READ.search(file.name):
        if not file.is_file():
            raise InputError(f"{display(file)}: is not a regular file")
        return True
    if file.is_file() and (_has_misspelt_suffix(file.name) or _starts_like_an_entry(file)):
        raise InputError(
            f"{display(file)}: looks like a {kind} file, but only .yml, .yaml and .json are read; "
            "rename it, or move it out of this folder"
        )
    return False


def _has_misspelt_suffix(name: str) -> bool:
    _, dot, suffix = name.strip().lower().rpartition(".")
    misspelt = dot and (suffix in _SUFFIXES or likely_meant(suffix, ("yml", "yaml")))
    return bool(misspelt) or name.lower().endswith((".yml.txt", ".yaml.txt"))


def _starts_like_an_entry(file: Path) -> bool:
    try:
        text = read_text(file) if file.stat().st_size <= _LARGEST_SNIFFED else ""
    except InputError:
        return False  # A fixture may hold any bytes.
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    return bool(_FIRST_KEY.match(text) and _TELLING_KEY.search(text))


def load_cases(
    path: Path, servers: Collection[str] | None = None, identities: Collection[str] | None = None
) -> list[Case]:
    """The cases in a file or below a folder. A case may name only the given servers and identities."""
    cases = []
    for file in find_files(path, "case"):
        found = cases_from_document(documents.read(file), servers, identities)
        # In format version 1, only its heading shows that a file was recorded.
        if documents.read_text(file).startswith("# Recorded by "):
            found = [replace(case, tags=tuple(dict.fromkeys((*case.tags, RECORDED)))) for case in found]
        cases += found
    return cases


def cases_from_document(
    document: Document, servers: Collection[str] | None = None, identities: Collection[str] | None = None
) -> list[Case]:
    reader = CaseReader(document, servers, identities)
    return [reader.case(entry, at) for at, entry in validated_entries(document, "case")]


def validated_entries(document: Document, kind: FileKind) -> list[tuple[Pointer, Any]]:
    """Each entry of a file that holds one or a list of them, with its place."""
    if next(islice(values(document.data), MAX_VALUES, None), None):
        raise document.error([], f"holds more than the limit of {MAX_VALUES:,} values")
    validate(document, kind)
    if isinstance(document.data, list):
        return [([index], entry) for index, entry in enumerate(document.data)]
    return [([], document.data)]


@dataclass(frozen=True)
class CaseReader:
    document: Document
    servers: Collection[str] | None
    identities: Collection[str] | None = None

    def case(self, entry: Mapping[str, Any], at: Pointer) -> Case:
        steps = [
            *self.steps(entry.get("setup", []), [*at, "setup"], setup=True),
            *self.steps(entry.get("steps", []), [*at, "steps"], setup=False),
        ]
        if "steps" not in entry:
            steps.append(self.step(entry, at, setup=False))
        if identity := self.identity(entry, at):
            steps = [replace(step, identity=step.identity or identity) for step in steps]
        self.document.refuse(case_mistakes(entry, at))
        file, line = self.document.name, self.document.line(at)
        return Case(
            name=entry.get("name", f"{steps[-1].target} ({Path(file).name}:{line})"),
            file=file,
            line=line,
            steps=tuple(steps),
            tags=tuple(entry.get("tags", ())),
            scope=self.scope(entry, at),
            files=self.files(entry, at),
            env=entry.get("env", {}),
            variables=tuple(entry.get("variables", ())),
        )

    def steps(self, entries: list[Mapping[str, Any]], at: Pointer, *, setup: bool) -> Iterator[Step]:
        for index, entry in enumerate(entries):
            if "together" in entry:
                members = self.steps(entry["together"], [*at, index, "together"], setup=setup)
                yield from (replace(step, together=index + 1) for step in members)
            else:
                yield self.step(entry, [*at, index], setup=setup)

    def step(self, entry: Mapping[str, Any], at: Pointer, *, setup: bool) -> Step:
        kind = next(kind for kind in STEP_KINDS if kind in entry)
        complete = entry.get("complete", {})
        return Step(
            kind=kind,
            target=(complete.get("prompt") or complete["resource"]) if complete else entry[kind],
            complete=complete,
            asks=tuple(
                Ask(asked, ask[asked], ask["answer"])
                for ask in entry.get("asks", [])
                for asked in QUESTION_KINDS.values()
                if asked in ask
            ),
            line=self.document.line([*at, kind]),
            arguments=entry.get("arguments", {}),
            expect=entry.get("expect", {}),
            overrides=tuple(
                Override(self.scope(override, [*at, "overrides", index]), override["expect"])
                for index, override in enumerate(entry.get("overrides", []))
            ),
            captures=tuple(
                Capture(name, source) if isinstance(source, str) else Capture(name, **source)
                for name, source in entry.get("capture", {}).items()
            ),
            setup=setup,
            identity=self.identity(entry, at),
            script=self.script(entry),
            within=entry.get("within"),
            interrupt=entry.get("interrupt"),
            observe=entry.get("observe", {}),
        )

    def files(self, entry: Mapping[str, Any], at: Pointer) -> dict[str, Any]:
        """The case's starting files. Copies come first, so that a case can write into a copied folder."""
        written, modes = entry.get("files", {}), entry.get("modes", {})
        copies = {
            target: Path(self.document.name).absolute().parent / source
            for target, source in entry.get("copy", {}).items()
        }
        for target, source in copies.items():
            if target in written:
                raise self.document.error([*at, "copy", target], "is also among the files")
            if not source.exists():
                raise self.document.error([*at, "copy", target], f"there is no {documents.display(source)}")
        for name in modes.keys() - written.keys():
            raise self.document.error(
                [*at, "modes", name], f"is not among the files; {suggestion(name, written)}"
            )
        return copies | {
            name: WithMode(content, int(modes[name], 8)) if name in modes else content
            for name, content in written.items()
        }

    def script(self, entry: Mapping[str, Any]) -> tuple[ScriptedReply, ...]:
        written = entry.get("upstream", [])
        replies = written if isinstance(written, list) else [written]
        return tuple(ScriptedReply(**reply) for reply in replies)

    def identity(self, entry: Mapping[str, Any], at: Pointer) -> str | None:
        name: str | None = entry.get("as")
        if name and self.identities is not None and name not in self.identities:
            cause = f"{name!r} is not among the identities; {suggestion(name, self.identities)}"
            raise self.document.error([*at, "as"], cause)
        return name

    def scope(self, entry: Mapping[str, Any], at: Pointer) -> Scope:
        for index, name in enumerate(entry.get("servers", [])):
            if self.servers is not None and name not in self.servers:
                cause = f"{name!r} is not among the servers; {suggestion(name, self.servers)}"
                raise self.document.error([*at, "servers", index], cause)
        return Scope(tuple(entry.get("servers", ())), tuple(entry.get("eras", ())))


def select(
    cases: Sequence[Case],
    config: Config,
    servers: Collection[Server],
    *,
    tags: Collection[str] = (),
    skip_tags: Collection[str] = (),
) -> list[Case]:
    """The cases that the tags choose. Every case must be able to run on one of the servers, if any."""
    for case in cases if servers else ():
        _refuse_if_unrunnable(case, servers, config)
    known = {tag for case in cases for tag in case.tags}
    for tag in tags:
        if tag not in known:
            raise InputError(f"no case has the tag {tag!r}; {suggestion(tag, known)}")
    chosen = [case for case in cases if not tags or set(case.tags).intersection(tags)]
    return [case for case in chosen if set(case.tags).isdisjoint(skip_tags)]


def named(cases: Sequence[Case], text: str) -> list[Case]:
    """The cases whose name holds the text, in any letter case, or the one that starts at `FILE:LINE`."""
    found = [case for case in cases if f"{case.file}:{case.line}" == text]
    found = found or [case for case in cases if text.casefold() in case.name.casefold()]
    if not found:
        hint = suggestion(text, (case.name for case in cases))
        raise InputError(f"none of the {len(cases)} cases has {text!r} in its name; {hint}")
    return found


def can_run(case: Case, server: Server, era: Era, transport: TransportName, config: Config) -> bool:
    return case.applies(server.name, era, config.offers) and not _unmet_here(case, server, transport)


def left_by_tags(loaded: Sequence[Case], chosen: Sequence[Case]) -> list[str]:
    count = len(loaded) - len(chosen)
    return [f"Left {count} of {len(loaded)} cases to another run, by their tags."] if count else []


def left_by_server(cases: Iterable[Case], server: Server, transports: Collection[TransportName]) -> list[str]:
    """A note for each thing that cases need and this run of the server cannot give."""
    counts: dict[str, int] = {}
    for case in cases:
        needs = [_unmet_here(case, server, transport) for transport in sorted(transports)]
        if needs and needs[0] and all(needs):
            counts[needs[0]] = counts.get(needs[0], 0) + 1
    return [
        f"{server.name}: left out {count} case{'s' * (count > 1)} for want of {need}."
        for need, count in counts.items()
    ]


def _unmet_here(case: Case, server: Server, transport: TransportName) -> str | None:
    if os.name == "nt" and any(step.interrupt == "sigterm" for step in case.steps):
        return "SIGTERM, which Windows lacks"
    return _unmet_need(case, server, transport)


def _unmet_need(case: Case, server: Server, transport: TransportName) -> str | None:
    """What the case needs and this server cannot give on this transport, if anything."""
    steps = case.steps
    if any(step.identity for step in steps) and not (server.auth and transport == "http" and not server.url):
        return "a server with `auth`, started on HTTP"
    if server.url and (
        case.env or case.uses_upstream or any(step.observe.keys() - {"notifications"} for step in steps)
    ):
        return "a server that the gate starts"
    return None


def _refuse_if_unrunnable(case: Case, servers: Iterable[Server], config: Config) -> None:
    place = f"{case.file}:{case.line}: {case.name}"
    meant = [
        server
        for server in servers
        if any(case.applies(server.name, era, config.offers) for era in server.eras or ERAS)
    ]
    if not meant:
        raise InputError(f"{place}: its servers, eras and tools fit no server of {config.file}")
    # Whatever a server can give on stdio it can give on HTTP, and it has `auth` only beside `http`.
    needs = [_unmet_need(case, server, "http") for server in meant]
    if all(needs):
        raise InputError(f"{place}: needs {needs[0]}, and {config.file} has none that it applies to")
    for upstream in (server.upstream for server in meant if server.upstream):
        for name in case.env:
            if "{upstream}" in upstream.env.get(name, ""):
                raise InputError(f"{place}: may not set {name}, which points the server at the fake upstream")
