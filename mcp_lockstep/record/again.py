"""Recording the cases of a file again, by making their calls on the real upstream."""

import json
import shutil
import textwrap
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

import yaml

from mcp_lockstep import documents
from mcp_lockstep.cases.case import RECORDED, Case
from mcp_lockstep.cases.case_files import cases_from_document, named
from mcp_lockstep.cases.playback import with_variables
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.caller import Caller, calling
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import survey_over
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.files import only_writer, write_atomically
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.fakes.loopback import READS
from mcp_lockstep.record.draft import Draft, StartingFiles
from mcp_lockstep.record.origins import Scratch
from mcp_lockstep.record.saving import REAL_DATA, as_saved, register_environment
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.record.upstream import recorded_exchanges
from mcp_lockstep.reports.answers import print_note
from mcp_lockstep.search.sequence import Effects, Replay, Sequence, Start

_REPEATABLE_KEYS: Final = {
    "tool",
    "prompt",
    "resource",
    "arguments",
    "upstream",
    "expect",
    "observe",
    "capture",
}
# After one of these, the recording would only show that the key is wrong or the service is down.
_NO_NEWS: Final = (401, 403, 429, 500, 502, 503, 504)


def record_file_again(path: Path, name: str | None, server: Server, selection: Selection) -> None:
    cases, transport = _recorded_cases(path, name), selection.transports(server)[0]
    survey = survey_over(transport, server, selection.eras(server), selection.config)
    usable = [snapshot for snapshot in survey.snapshots.values() if snapshot.usable]
    for case in cases:
        snapshot = next((own for own in usable if case.scope.covers(server.name, own.era)), None)
        if snapshot is None:
            raise InputError(
                f"{case.file}:{case.line}: {server.name} cannot run it; choose one with --server"
            )
        with calling(server, snapshot.era, snapshot.contract, selection.config, transport) as caller:
            _record_again(path, case, caller)
        print_note(f"Recorded {case.name!r} again.")
    print_note(REAL_DATA)


def _recorded_cases(path: Path, name: str | None) -> list[Case]:
    """The cases to record again. One that writes upstream must be named."""
    document = documents.read(path)
    cases = cases_from_document(document)
    entries = document.data if isinstance(document.data, list) else [document.data]
    wanted, chosen = cases if name is None else named(cases, name), []
    for case, entry in zip(cases, entries, strict=True):
        replies = [reply for step in case.steps for reply in step.script]
        if case not in wanted or RECORDED not in case.tags or not replies:
            continue
        steps = entry.get("steps", [entry])
        if "setup" in entry or any(step.keys() - _REPEATABLE_KEYS for step in steps):
            print_note(f"Left {case.name!r}, which has steps that only a new recording can make.")
        elif name is None and any(reply.when.get("method") not in READS for reply in replies):
            print_note(f"Left {case.name!r}, which may write to the real service. Choose it with --name.")
        else:
            chosen.append(case)
    if not chosen:
        raise InputError(f"{documents.display(path)}: has no recorded case with `upstream` to record again")
    return chosen


def _record_again(path: Path, case: Case, caller: Caller) -> None:
    """Replace the case's steps. Its other keys stay, and so does the rest of the file."""
    register_environment()
    caller.freshen(case.files, case.env)
    with temporary_folder() as folder:
        shutil.copytree(caller.scratch, folder / "files")
        with closing(Draft(Scratch(caller.scratch), StartingFiles(folder / "files", time.time()))) as draft:
            _make_calls(with_variables(case, caller.server.env), caller, draft)
            if draft.count != len(case.steps):
                raise ServerError(f"{case.name}: a case cannot hold the new answers, so it stays as it was")
            with only_writer(path.resolve().parent):
                write_atomically(path, as_saved(path, _with_steps(path, case, draft)))


def _make_calls(case: Case, caller: Caller, draft: Draft) -> None:
    if not (caller.upstream and caller.upstream.relay):
        raise InputError(
            f"{caller.server.name}: its upstream can be recorded only in a sandbox, or by {{upstream}}"
        )
    replay, taken = Replay(Sequence(Start(), case.steps)), 0
    for step, request in zip(case.steps, replay.requests(str(caller.scratch)), strict=True):
        stays = f"{case.file}:{step.line}: the case stays as it was, since"
        if request is None:
            raise ServerError(f"{stays} an earlier answer lacks the value that this step uses")
        began = time.time()
        answer = caller.call(request.method, request.params)
        replay.take(step, answer.outcome, Effects())
        known = {reply.status for reply in step.script}
        for reply in (own.response for own in answer.upstream if own.response.status in _NO_NEWS):
            if reply.status not in known:
                raise ServerError(f"{stays} the upstream answered {reply.status}")
        if step.script and not caller.upstream.exchanges:
            raise ServerError(f"{stays} no request to the upstream was seen")
        call = RecordedCall(
            request.method, request.params, caller.era, began, time.time(), [], answer.outcome
        )
        call.upstream = recorded_exchanges(caller.upstream.exchanges[taken:], own=answer.upstream)
        taken = len(caller.upstream.exchanges)
        draft.add(call)


def _without_lines(case: Case) -> Case:
    """Recording one case again moves those below it."""
    return replace(case, line=0, steps=tuple(replace(step, line=0) for step in case.steps))


def _with_steps(path: Path, case: Case, draft: Draft) -> str:
    """The file's new text. Raises InputError if its layout does not allow one case to be replaced."""
    text, document = documents.read_text(path), documents.read(path)
    entries: list[Mapping[str, Any]] = document.data if isinstance(document.data, list) else [document.data]
    present = list(map(_without_lines, cases_from_document(document)))
    if _without_lines(case) not in present:
        raise InputError(f"{case.file}: has changed meanwhile, so {case.name!r} was not recorded again")
    index = present.index(_without_lines(case))
    own = "".join(draft.lines_under({key: value for key, value in entries[index].items() if key != "steps"}))
    entries[index] = documents.parse(own.encode(errors="backslashreplace"), "case.yml").data[0]
    if path.suffix.lower() == ".json":
        return json.dumps(entries, ensure_ascii=False, indent=2) + "\n"
    root: Any = yaml.compose(text, yaml.BaseLoader)
    node = last = root.value[index] if isinstance(root, yaml.SequenceNode) else root
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    lines, end = text.split("\n"), last.end_mark.line + bool(last.end_mark.column)
    own = textwrap.indent(own, " " * root.start_mark.column).removesuffix("\n")
    text = "\n".join([*lines[: node.start_mark.line], own, *lines[end:]])
    with suppress(InputError):
        if documents.parse(text.encode(errors="backslashreplace"), path.name).data == entries:
            return text
    raise InputError(
        f"{case.file}: a case cannot be replaced in this layout; make the file a list of `- ` entries"
    )
