"""`mcp-lockstep compare`: what two servers do differently behind the same schemas."""

import argparse
import os
import re
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.checks.contract.approvals import Reasons
from mcp_lockstep.checks.contract.base_commit import NoBase, find_base
from mcp_lockstep.checks.contract.code_edits import code_edits
from mcp_lockstep.commands.approve import add_kind_option
from mcp_lockstep.commands.diff import FAIL_ON_LEVELS
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.commands.proposals import contract_holds, record_again
from mcp_lockstep.compare import since_base
from mcp_lockstep.compare.behaviour_approvals import (
    BehaviourApprovals,
    LastRun,
    ShownDifference,
    accepting_command,
    check_kind,
    contracts_hash,
    is_approvable,
    save_run,
    with_tokens,
    write_approvals,
)
from mcp_lockstep.compare.comparison import CompareOptions, compare
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.documents import display
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.files import only_writer, write_atomically
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.git import Base
from mcp_lockstep.reports import add_format_option, emit, print_error, print_progress
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.rules import Rule
from mcp_lockstep.secrets import mask

_PROGRESS_SECONDS: Final = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--old", metavar="'COMMAND or URL'", help="the server that clients rely on")
    parser.add_argument("--new", metavar="'COMMAND or URL'", help="the server that replaces it")
    parser.add_argument(
        "--base", metavar="GITREF", help="compare each server with itself at that commit; `auto` as for diff"
    )
    parser.add_argument("--cases", type=Path, metavar="PATH", help="start from this case file, or a folder")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="TOOL", help="with no sandbox: call this tool too"
    )
    parser.add_argument("--allow-all", action="store_true", help="with no sandbox: call every tool")
    parser.add_argument("--tool", action="append", default=[], metavar="NAME", help="judge only this tool")
    parser.add_argument(
        "--calls", type=_count, metavar="N", help="how many calls (default: 120 for each tool)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed makes the same calls")
    parser.add_argument(
        "--hand-over",
        action="store_true",
        help="also let each side read what the other stored, as --base does",
    )
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each finding's case there")
    parser.add_argument("--reason", metavar="TEXT", help="with --base: approve what is found, and record why")
    add_kind_option(parser)
    parser.add_argument(
        "--fail-on",
        choices=FAIL_ON_LEVELS,
        default="review",
        help="the mildest change that fails (default: review)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    _check_usage(args)
    selection = _side(args, "old") if args.old else select_servers(args)
    try:
        return emit(report_of(args, selection), args.format, args.junit)
    except _Interrupted as interrupt:
        report = interrupt.report
        report = replace(
            report, failing=FAIL_ON_LEVELS[args.fail_on], data={**report.data, "interrupted": True}
        )
        emit(report, args.format)
        if args.junit:
            print_error(LockstepError("the comparison was interrupted"), "text", args.junit)
        raise interrupt.cause from None


def report_of(args: argparse.Namespace, selection: Selection) -> Report:
    """With `--old`, the selection is that side. With `--base`, what is found is kept for `approve`."""
    check_policy(selection.config)
    if args.old:
        old, new = (side.installed().servers[0] for side in (selection, _side(args, "new")))
        report = _report([(old, new)], _settings(args, selection))
    elif args.base is not None:
        report = _since_base(args, selection)
    else:
        report = _compare_twins(args, selection)
    if args.save:
        with only_writer(args.save):
            report = replace(report, notes=(*report.notes, _save(report.findings, args.save)))
    return replace(report, failing=FAIL_ON_LEVELS[args.fail_on] | {"error"})


def _settings(args: argparse.Namespace, selection: Selection) -> CompareOptions:
    config = selection.config
    return CompareOptions(
        config,
        _cases(args.cases, selection),
        args.allow,
        args.allow_all,
        args.tool or sorted(load_contract(config.contract).pinned if selection.has_contract else ()),
        args.calls or (config.compare.calls if config.compare else None),
        config.generate.seed if args.seed is None else args.seed,
        selection.era,
        selection.transport,
        hand_over=args.hand_over or args.base is not None,
        progress=_progress(),
    )


def _compare_twins(args: argparse.Namespace, selection: Selection) -> Report:
    reports = []
    for part in (part for part in selection.parts(attrgetter("contract")) if part.servers[1:]):
        settings = _settings(args, part)
        first, *others = part.installed().servers
        reports.append(_report(((first, other) for other in others), settings))
    if not reports:
        cause = f"{selection.config.file} has no two servers that share a contract"
        raise InputError(f"{cause}; give --base, or --old and --new")
    return _joined(reports)


def _check_usage(args: argparse.Namespace) -> None:
    if args.command or args.url is not None:
        raise InputError("compare needs two servers: give --old and --new, each a quoted command or a URL")
    if (args.old is None) != (args.new is None) or (args.old is not None and args.base is not None):
        raise InputError("compare takes both --old and --new, or --base GITREF, or none of them")
    for name in ("old", "new", "reason"):
        if getattr(args, name) is not None and not getattr(args, name).strip():
            raise InputError(f"--{name} is empty")
    if args.reason and args.base is None:
        raise InputError("--reason approves the changes since a commit; add --base GITREF")
    if args.kind and not args.reason:
        raise InputError('--as needs --reason "what changed, for the release notes"')
    if args.reason and os.environ.get("CI"):
        raise InputError("--reason does not work where CI is set: a person approves, and commits the result")


def _side(args: argparse.Namespace, name: str) -> Selection:
    """`--env` goes to a command and `--header` to a URL, so that one side may be of each kind."""
    text = getattr(args, name).strip()
    at_url = [bool(re.match(r"(?i)https?://|\$\{\w+\}\S*\Z", side.strip())) for side in (args.old, args.new)]
    own: dict[str, Any]
    if at_url[name == "new"]:
        own = {"url": text, "env": args.env if all(at_url) else []}
    else:
        try:
            own = {"command": tuple(shlex.split(text))}
            own |= {"header": [], "ca_file": None} if any(at_url) else {}
        except ValueError as error:
            raise InputError(f"--{name} cannot be split into words: {error}") from error
    selection = select_servers(argparse.Namespace(**{**vars(args), **own}))
    return replace(selection, servers=(replace(selection.servers[0], name=name),))


def _cases(path: Path | None, selection: Selection) -> list[Case]:
    config = selection.config
    if not selection.inherits_cases:
        return load_cases(path) if path else []
    if path or config.cases.exists():
        return load_cases(path or config.cases, config.servers, config.identities)
    return []


NOTHING_COMPARED: Final = Rule(
    "nothing-compared",
    "error",
    "No call succeeded on the old server, so the comparison shows nothing",
    group="compare",
    why="Two servers that refuse every call agree, whatever their handlers do.",
    fix="Give the server what it needs with `--env`, or start from one case in which a call succeeds.",
)


class _Interrupted(KeyboardInterrupt):
    def __init__(self, cause: KeyboardInterrupt, report: Report) -> None:
        super().__init__()
        self.cause, self.report = cause, report


def _report(pairs: Iterable[tuple[Server, Server]], settings: CompareOptions) -> Report:
    """A tool that several servers have is reached if it was on each of them."""
    report = Report("compare", data={"seed": settings.seed, "compared": []})
    tools, missed = set[str](), set[str]()
    for old, new in pairs:
        result = compare(old, new, settings)
        findings = list(result.findings)
        if not (result.interrupt or result.reached(settings.tools)):
            which = f" to {', '.join(settings.tools)}" if settings.tools else ""
            message = f"no call{which} succeeded on {old.name}"
            findings.append(NOTHING_COMPARED.finding(message, server=new.name))
        standing, policy = apply_policy(findings, settings.config)
        compared = [
            {"old": old.name, "new": new.name, "era": era, "tools": reach.as_json()}
            for era, reach in result.reaches.items()
        ]
        data = {"compared": compared, "sandbox": result.sandbox}
        notes = (*result.notes, *policy)
        report = report.joined(Report("compare", standing, notes=notes, data=data, left_out=result.left_out))
        tools |= set(result.tools)
        missed |= set(result.tools) - set(result.tools_reached)
        if result.interrupt:
            raise _Interrupted(result.interrupt, _with_reach(report, len(tools), len(tools - missed)))
    return _with_reach(report, len(tools), len(tools - missed))


def _with_reach(report: Report, tools: int, reached: int) -> Report:
    return replace(report, data={**report.data, "reach": {"tools": tools, "tools_reached": reached}})


def _joined(reports: Sequence[Report]) -> Report:
    """One report for servers that have different tools, so their reach adds up."""
    counts = [report.data["reach"] for report in reports if "reach" in report.data]
    tools, reached = (sum(count[key] for count in counts) for key in ("tools", "tools_reached"))
    return _with_reach(reduce(Report.joined, reports), tools, reached)


def _since_base(args: argparse.Namespace, selection: Selection) -> Report:
    title, config = f"compare --base {args.base}", selection.config
    try:
        base = find_base(config.root, args.base)
    except NoBase as cause:
        if args.reason:
            raise InputError(f"there is nothing to approve, as there is no base: {cause}") from cause
        note = f"Base: none. There is nothing to compare with: {cause}."
        return Report(title, notes=(note,), data={"base": None}, left_out=("no base to compare with",))
    report = Report(title, notes=(f"Base: {base}{base.reason and f', {base.reason}'}.",))
    untouched = since_base.untouched_servers(base, config) if args.base == "auto" else set()
    edited = tuple(server for server in selection.servers if server.name not in untouched)
    parts = [_judged_since(base, args, part) for part in replace(selection, servers=edited).parts()]
    if idle := ", ".join(server.name for server in selection.servers if server.name in untouched):
        note = f"No call was made to {idle}: no edit since the base reaches it."
        parts.append(Report(title, notes=(note,)))
    report = _joined([report, *parts])
    failing = FAIL_ON_LEVELS[args.fail_on]
    if waiting := [finding for finding in report.findings if finding.token and finding.level in failing]:
        report = replace(report, notes=(*report.notes, _how_to_accept(waiting, args)))
    return replace(report, data={"base": base.commit, **report.data})


def _how_to_accept(findings: Sequence[Finding], args: argparse.Namespace) -> str:
    """What a run in CI found does not reach the author's machine, so the command carries it there."""
    options = [shlex.quote(f"--config={args.config}")] if args.config else []
    if os.environ.get("CI") or args.format == "github":
        options += dict.fromkeys(f"--finding {finding.token}" for finding in findings)
    return f"If this is meant, run this and commit the result: {accepting_command(findings, options)}"


def _repeated_options(args: argparse.Namespace) -> list[str]:
    """The options that decide which calls are made, except any that may hold a secret or open the sandbox."""
    single = ("calls", "seed", "era", "transport", "timeout")
    words = [f"--{name}={getattr(args, name)}" for name in single if getattr(args, name) is not None]
    words += [f"--{option}={name}" for option in ("allow", "tool", "read") for name in getattr(args, option)]
    if args.cases:
        words.append(f"--cases={args.cases.resolve()}")
    return [*words, "--allow-all"] if args.allow_all else words


def _judged_since(base: Base, args: argparse.Namespace, selection: Selection) -> Report:
    """Compare servers that share a contract and cases with the base, and apply their approvals."""
    config, installed = selection.config, selection.installed()
    edits = code_edits(base, config)
    compared = cache(lambda since: _compared_since(since, args, selection, installed.servers))

    def judged(since: Base) -> list[Finding]:
        approvals, own = (
            BehaviourApprovals(since, config),
            edits if since == base else code_edits(since, config),
        )
        return [approvals.judged(finding, own, judged) for finding in compared(since).findings]

    findings, notes = judged(base), list(compared(base).notes)
    differences = [ShownDifference(finding, edits.state) for finding in findings if is_approvable(finding)]
    # Asking now saves `approve` from starting the servers. In CI nobody will approve.
    is_worth_asking = differences and not (args.reason or selection.era or os.environ.get("CI"))
    contracts = contracts_hash(config) if is_worth_asking and contract_holds(installed) else None
    for server in selection.servers:
        own = [shown.finding for shown in differences if shown.finding.server == server.name]
        run = LastRun(server.name, base, _repeated_options(args), edits.state, own, contracts)
        save_run(run, selection.era, config)
    if args.reason:
        reasons = Reasons({}, args.reason.strip(), args.kind)
        check_kind(differences, reasons)
        written = " and ".join(map(display, write_approvals(differences, reasons, config)))
        notes.append(f"Wrote {written}; commit the result." if written else "Nothing to approve.")
        notes += record_again(selection, (shown.finding for shown in differences))
        findings = judged(base)
    return replace(compared(base), findings=tuple(with_tokens(findings, edits.state)), notes=tuple(notes))


def _compared_since(
    base: Base, args: argparse.Namespace, selection: Selection, installed: Sequence[Server]
) -> Report:
    config = selection.config
    broken = BehaviourApprovals(base, config).with_broken_contract
    with since_base.servers_at(base, selection.servers, config, dict(args.env)) as former:
        pairs = [
            (replace(old, name=f"{server.name} at the base"), server)
            for server in installed
            if isinstance(old := former.get(server.name), Server)
        ]
        report = _report(pairs, replace(_settings(args, selection), approved=broken))
    obstacles, policy = apply_policy((old for old in former.values() if isinstance(old, Finding)), config)
    new = [f"{server.name} is new since the base" for server in installed if server.name not in former]
    notes = (*(f"{sentence}." for sentence in new), *policy)
    return report.joined(Report("compare", obstacles, notes=notes, left_out=tuple(new)))


def _save(findings: Iterable[Finding], folder: Path) -> str:
    """Write each finding's case. A file with other content is kept, since it may have been edited."""
    written = []
    for finding in (finding for finding in findings if finding.evidence):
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


def _progress() -> Callable[[str], None]:
    shown = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _PROGRESS_SECONDS:
            shown = time.monotonic()
            print_progress(f"compare: {text}")

    return show


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 1000000")
    return int(text)
