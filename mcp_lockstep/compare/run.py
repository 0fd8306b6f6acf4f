"""A whole run of `compare`: choosing the pairs of servers, comparing each, and applying the approvals."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.checks.contract.approvals import Reasons, code_edits
from mcp_lockstep.checks.contract.base_commit import NoBase, ReleaseBase, find_base
from mcp_lockstep.checks.contract.proposals import contract_holds
from mcp_lockstep.compare import since_base
from mcp_lockstep.compare.behaviour_approvals import (
    BehaviourApprovals,
    LastRun,
    ShownDifference,
    accepting_command,
    check_kind,
    contracts_hash,
    is_about_reach,
    is_approvable,
    save_run,
    with_tokens,
    write_approvals,
)
from mcp_lockstep.compare.comparison import CompareOptions, compare
from mcp_lockstep.compare.missed import MissedLines, missed_by
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.documents import display
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import only_writer, write_atomically
from mcp_lockstep.findings import FAIL_ON_LEVELS, ChangeKind, Finding, Report
from mcp_lockstep.git import Base
from mcp_lockstep.reports import now_doing
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.secrets import mask

_NO_REACH: Final = {"tools": 0, "tools_reached": 0, "changed_lines": 0, "changed_lines_reached": 0}
# The options that decide which calls are made, except any that may hold a secret or open the sandbox.
_REPEATED: Final = ("calls", "seed", "allow", "allow_all", "tool", "cases")
_REPEATED_FOR_SERVERS: Final = ("era", "transport", "timeout", "read", "openapi")


@dataclass(frozen=True)
class CompareRequest:
    """The flags of `compare` beside those that choose servers, each under its own name."""

    old: str | None = None
    new: str | None = None
    base: str | None = None
    cases: Path | None = None
    allow: Sequence[str] = ()
    allow_all: bool = False
    tool: Sequence[str] = ()
    calls: int | None = None
    seed: int | None = None
    hand_over: bool = False
    save: Path | None = None
    reason: str | None = None
    kind: ChangeKind | None = None
    fail_on: str = "review"
    format: str = "text"

    def __post_init__(self) -> None:
        if (self.old is None) != (self.new is None) or (self.old is not None and self.base is not None):
            raise InputError("compare takes both --old and --new, or --base GITREF, or none of them")
        for name, text in (("old", self.old), ("new", self.new), ("reason", self.reason)):
            if text is not None and not text.strip():
                raise InputError(f"--{name} is empty")
        if self.reason and self.base is None:
            raise InputError("--reason approves the changes since a commit; add --base GITREF")
        if self.kind and not self.reason:
            raise InputError('--as needs --reason "what changed, for the release notes"')
        if self.reason and os.environ.get("CI"):
            raise InputError(
                "--reason does not work where CI is set: a person approves, and commits the result"
            )

    def select(self, options: ServerOptions) -> Selection:
        """The servers to compare: those of lockstep.yml, or the two that `old` and `new` give."""
        if options.command or options.url is not None:
            raise InputError(
                "compare needs two servers: give --old and --new, each a quoted command or a URL"
            )
        if self.old is None or self.new is None:
            return options.select()
        old, new = self.old.strip(), self.new.strip()
        first, second = _side("old", old, new, options), _side("new", new, old, options)
        return replace(first, servers=(*first.servers, *second.servers))


def _side(name: str, text: str, other: str, options: ServerOptions) -> Selection:
    """`--env` goes to a command and `--header` to a URL, so that one side may be of each kind."""
    if _is_url(text):
        options = replace(options, url=text, env=options.env if _is_url(other) else ())
    else:
        try:
            options = replace(options, command=tuple(shlex.split(text)))
        except ValueError as error:
            raise InputError(f"--{name} cannot be split into words: {error}") from error
        options = replace(options, header=(), ca_file=None) if _is_url(other) else options
    selection = options.select()
    return replace(selection, servers=(replace(selection.servers[0], name=name),))


def _is_url(text: str) -> bool:
    return bool(re.match(r"(?i)https?://|\$\{\w+\}\S*\Z", text))


def _to_repeat(request: CompareRequest, options: ServerOptions) -> dict[str, Any]:
    """The options with which `repeated` makes the same calls again, as JSON."""
    pairs = [(request, name) for name in _REPEATED] + [(options, name) for name in _REPEATED_FOR_SERVERS]
    values = {name: getattr(holder, name, None) for holder, name in pairs}
    given = {name: value for name, value in values.items() if value == 0 or value}
    return dict(json.loads(json.dumps(given, default=lambda path: str(path.resolve()))))


def repeated(
    stored: Mapping[str, Any], base: str, options: ServerOptions
) -> tuple[CompareRequest, ServerOptions]:
    """The options of an earlier run, on top of those given now."""
    values: dict[str, Any] = {
        name: Path(value) if name in ("cases", "openapi") else value for name, value in stored.items()
    }
    values["read"] = [*options.read, *map(Path, stored.get("read", ()))]
    own = {name: values.pop(name) for name in _REPEATED if name in values}
    return CompareRequest(base=base, **own), replace(options, **values)


def report_of(request: CompareRequest, selection: Selection) -> Report:
    """Raises Interrupted. With `--base`, what is found is kept for `approve`."""
    check_policy(selection.config)
    if request.old:
        old, new = selection.installed().servers
        report = _report([(old, new)], _settings(request, selection))
    elif request.base is not None:
        report = _since_base(request.base, request, selection)
    else:
        report = _compare_twins(request, selection)
    if request.save:
        with only_writer(request.save):
            report = replace(report, notes=(*report.notes, _save(report.findings, request.save)))
    return replace(report, failing=FAIL_ON_LEVELS[request.fail_on] | {"error"})


def _settings(request: CompareRequest, selection: Selection) -> CompareOptions:
    config = selection.config
    return CompareOptions(
        config,
        _cases(request.cases, selection),
        request.allow,
        request.allow_all,
        request.tool or sorted(load_contract(config.contract).pinned if selection.has_contract else ()),
        request.calls or (config.compare.calls if config.compare else None),
        config.generate.seed if request.seed is None else request.seed,
        selection.era,
        selection.transport,
        hand_over=request.hand_over or request.base is not None,
    )


def _compare_twins(request: CompareRequest, selection: Selection) -> Report:
    reports = []
    for part in (part for part in selection.parts(attrgetter("contract")) if part.servers[1:]):
        settings = _settings(request, part)
        first, *others = part.installed().servers
        reports.append(_report(((first, other) for other in others), settings, "ignored"))
    if not reports:
        cause = f"{selection.config.file} has no two servers that share a contract"
        raise InputError(f"{cause}; give --base, or --old and --new")
    return _joined(reports)


def _cases(path: Path | None, selection: Selection) -> list[Case]:
    config = selection.config
    if not selection.inherits_cases:
        return load_cases(path) if path else []
    if path or config.cases.exists():
        return load_cases(path or config.cases, config.servers, config.identities)
    return []


class Interrupted(KeyboardInterrupt):
    """Carries the report of what a comparison had found when it was stopped."""

    def __init__(self, cause: KeyboardInterrupt, report: Report) -> None:
        super().__init__()
        self.cause, self.report = cause, report


def _report(
    pairs: Iterable[tuple[Server, Server]], settings: CompareOptions, missed_lines: MissedLines = "fail"
) -> Report:
    """A tool that several servers have is reached if it was on each of them."""
    report = Report("compare", data={"seed": settings.seed, "compared": [], "reach": _NO_REACH})
    tools, missed, lines = set[str](), set[str](), Counter[str]()
    for old, new in pairs:
        result = compare(old, new, settings)
        gaps = missed_by(result, old, new, settings, missed_lines)
        standing, policy = apply_policy((*result.findings, *gaps.findings), settings.config)
        tools |= set(result.tools)
        missed |= set(result.tools) - set(result.tools_reached)
        lines.update(gaps.data)
        compared = [
            {"old": old.name, "new": new.name, "era": era, "tools": reach.as_json()}
            for era, reach in result.reaches.items()
        ]
        counts = {"tools": len(tools), "tools_reached": len(tools - missed), **lines}
        data = {"compared": compared, "sandbox": result.sandbox, "reach": counts}
        notes = (*result.notes, *policy)
        report = report.joined(Report("compare", standing, notes=notes, data=data, left_out=result.left_out))
        if result.interrupt:
            raise Interrupted(result.interrupt, report)
    return report


def _joined(reports: Sequence[Report]) -> Report:
    """One report for servers that have different tools, so their reach adds up."""
    counts = [report.data["reach"] for report in reports if "reach" in report.data]
    whole = reduce(Report.joined, reports)
    reach = {key: sum(count[key] for count in counts) for key in _NO_REACH}
    return replace(whole, data={**whole.data, "reach": reach})


def _since_base(ref: str, request: CompareRequest, selection: Selection) -> Report:
    title, config = f"compare --base {ref}", selection.config
    try:
        base = find_base(config.root, ref)
    except NoBase as cause:
        if request.reason:
            raise InputError(f"there is nothing to approve, as there is no base: {cause}") from cause
        note = f"Base: none. There is nothing to compare with: {cause}."
        return Report(title, base=note, data={"base": None}, left_out=("no base to compare with",))
    report = Report(title, base=f"Base: {base}{base.reason and f', {base.reason}'}.")
    untouched = since_base.untouched_servers(base, config) if ref == "auto" else set()
    edited = tuple(server for server in selection.servers if server.name not in untouched)
    parts = [_judged_since(base, request, part) for part in replace(selection, servers=edited).parts()]
    if idle := ", ".join(server.name for server in selection.servers if server.name in untouched):
        note = f"No call was made to {idle}: no edit since the base reaches it."
        parts.append(Report(title, notes=(note,)))
    report = _joined([report, *parts])
    failing = FAIL_ON_LEVELS[request.fail_on]
    if waiting := [finding for finding in report.findings if finding.token and finding.level in failing]:
        report = replace(report, accept=(_how_to_accept(waiting, request, selection.options.config),))
    return replace(report, data={"base": base.commit, **report.data})


def _how_to_accept(findings: Sequence[Finding], request: CompareRequest, config_file: Path | None) -> str:
    """What a run in CI found does not reach the author's machine, so the command carries it there."""
    options = [shlex.quote(f"--config={config_file}")] if config_file else []
    if os.environ.get("CI") or request.format == "github":
        options += dict.fromkeys(f"--finding {finding.token}" for finding in findings)
    return f"If this is meant, run this and commit the result: {accepting_command(findings, options)}"


def _judged_since(base: Base, request: CompareRequest, selection: Selection) -> Report:
    """Compare servers that share a contract and cases with the base, and apply their approvals."""
    config, installed = selection.config, selection.installed()
    edits = code_edits(base, config)

    @cache
    def compared(start: Base, end: str | None) -> Report:
        is_whole = (start, end) == (base, None)
        return _compared(start, end, request, selection, installed.servers, is_whole=is_whole)

    def judged(start: Base, end: str | None) -> Sequence[Finding]:
        found = compared(start, end).findings
        approvals, own = (
            BehaviourApprovals(start, config),
            edits if start == base else code_edits(start, config),
        )
        return found if end else [approvals.judged(finding, own, judged) for finding in found]

    findings, notes = judged(base, None), list(compared(base, None).notes)
    differences = [ShownDifference(finding, edits.state) for finding in findings if is_approvable(finding)]
    # Asking now saves `approve` from starting the servers. In CI nobody will approve.
    is_worth_asking = differences and not (request.reason or selection.era or os.environ.get("CI"))
    contracts = contracts_hash(config) if is_worth_asking and contract_holds(installed) else None
    for server in selection.servers:
        own = [shown.finding for shown in differences if shown.finding.server == server.name]
        run = LastRun(server.name, base, _to_repeat(request, selection.options), edits.state, own, contracts)
        save_run(run, selection.era, config)
    if request.reason:
        reasons = Reasons({}, request.reason.strip(), request.kind)
        check_kind(differences, reasons)
        written = " and ".join(map(display, write_approvals(differences, reasons, config)))
        notes.append(f"Wrote {written}; commit the result." if written else "Nothing to approve.")
        findings = judged(base, None)
    return replace(
        compared(base, None), findings=tuple(with_tokens(findings, edits.state)), notes=tuple(notes)
    )


def _compared(
    base: Base,
    end: str | None,
    request: CompareRequest,
    selection: Selection,
    installed: Sequence[Server],
    *,
    is_whole: bool,
) -> Report:
    """Compare the base with the commit `end`, or else with the working tree."""
    config, env = selection.config, dict(selection.options.env)
    broken = BehaviourApprovals(base, config).with_broken_contract
    with ExitStack() as stack:

        def servers_at(commit: Base) -> dict[str, Server | Finding]:
            return stack.enter_context(since_base.servers_at(commit, selection.servers, config, env))

        now_doing("preparing the base")
        former = servers_at(base)
        if end:
            later = servers_at(replace(base, ref=end, commit=end)).items()
            installed = [replace(server, name=name) for name, server in later if isinstance(server, Server)]
        pairs = [
            (replace(old, name=f"{server.name} at the base"), server)
            for server in installed
            if isinstance(old := former.get(server.name), Server)
        ]
        # Since a release, each change has had a run of its own.
        lines: MissedLines = (
            "ignored" if not is_whole else "warn" if isinstance(base, ReleaseBase) else "fail"
        )
        report = _report(pairs, replace(_settings(request, selection), approved=broken), lines)
    obstacles, policy = apply_policy((old for old in former.values() if isinstance(old, Finding)), config)
    new = [f"{server.name} is new since the base" for server in installed if server.name not in former]
    notes = (*(f"{sentence}." for sentence in new), *policy)
    return report.joined(Report("compare", obstacles, notes=notes, left_out=tuple(new)))


def _save(findings: Iterable[Finding], folder: Path) -> str:
    """Write each finding's case. A file with other content is kept, since it may have been edited."""
    written = []
    for finding in (finding for finding in findings if finding.evidence and not is_about_reach(finding)):
        text = mask(finding.evidence or "")
        stem = re.sub(
            r"[^\w-]+", "_", f"{finding.tool or finding.prompt or finding.resource}-{finding.rule}"
        )[-100:]
        paths = (folder / f"{stem}{f'-{number}' * (number > 1)}.yml" for number in range(1, 10_000))
        path = next(
            path for path in paths if not path.exists() or path.read_bytes() == text.encode(errors="replace")
        )
        write_atomically(path, text)
        written.append(path)
    return f"Saved {len(written)} case{'s' * (len(written) != 1)} in {display(folder)}."
