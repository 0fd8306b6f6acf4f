"""`mcp-lockstep check`: lint, contract, wire checks, cases and generated calls."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from mcp_lockstep import documents
from mcp_lockstep.checks.plan import GROUPS, Plan, refuse_if_lost
from mcp_lockstep.checks.run import run_checks
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, select_servers, typed
from mcp_lockstep.config import Generate
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import narrowed, refuse_unlisted, tool_names
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.selection import Selection, ServerOptions, with_own_files
from mcp_lockstep.eras import requested_era
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import check_policy
from mcp_lockstep.reports.wording import typed_program
from mcp_lockstep.secrets import MASK


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--contract", type=Path, metavar="FILE", help="fail unless the server equals this")
    parser.add_argument("--cases", type=Path, metavar="PATH", help="play this case file, or a folder of them")
    parser.add_argument(
        "-k", dest="name", metavar="TEXT", help="play only the cases whose name holds this, or FILE:LINE"
    )
    parser.add_argument("--tag", action="append", default=[], help="play only the cases with this tag")
    parser.add_argument(
        "--skip-tag", action="append", default=[], metavar="TAG", help="leave out the cases with this tag"
    )
    parser.add_argument(
        "--generate",
        action="store_true",
        help="call the tools with arguments derived from their schemas",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="TOOL",
        help="with no sandbox: let --generate call this tool",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed generates the same calls")
    parser.add_argument(
        "--only",
        action="extend",
        type=_groups,
        metavar="GROUPS",
        help=f"run these of {','.join(GROUPS)} (default: lint, wire, lockstep.yml's contract and cases)",
    )
    parser.add_argument(
        "--heavy", action="store_true", help="also send a server at a URL oversized bodies, hang-ups and load"
    )
    add_tool_option(parser, "check")
    parser.add_argument(
        "--newest", action="store_true", help="start the newest release of each published server instead"
    )
    parser.add_argument(
        "--verbose", "-v", action="store_true", help="fold no finding into another that explains it"
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    return emit(report_of(args, select_servers(args)), args.format, args.junit)


def report_of(args: argparse.Namespace, selection: Selection) -> Report:
    selection = selection.at_newest_releases() if args.newest else selection
    # All plans come first, so that a bad file is named before a slow install.
    plans = [(_plan(args, part, tools), part) for part, tools in _parts(selection, args.tool)]
    first, *others = (_run(plan, part, args) for plan, part in plans)
    report = reduce(Report.joined, others, first)
    return replace(report, notes=(*selection.notes, *report.notes), verbose=args.verbose)


def _parts(selection: Selection, tools: Sequence[str]) -> list[tuple[Selection, frozenset[str]]]:
    """Where servers have contracts of their own, each of the tools is checked on those that pin it."""
    parts = selection.parts()
    if not (tools and parts[1:]):
        return [(part, frozenset(tools)) for part in parts]
    contracts = [load_contract(part.config.contract) for part in parts]
    refuse_unlisted(tools, contracts, "in any contract")
    own = (tool_names(contract).intersection(tools) for contract in contracts)
    return [(part, names) for part, names in zip(parts, own, strict=True) if names]


def _run(plan: Plan, selection: Selection, args: argparse.Namespace) -> Report:
    servers = selection.installed().servers
    report = run_checks(replace(plan, servers=servers, eras={s.name: selection.eras(s) for s in servers}))
    if not report.failed:
        _refuse_empty_run(plan, report, whole=not (selection.era or selection.transport or args.server))
    return replace(report, findings=tuple(_with_rerun(finding, plan, args) for finding in report.findings))


def _with_rerun(finding: Finding, plan: Plan, args: argparse.Namespace) -> Finding:
    if not finding.case or finding.level != "error":
        return finding
    alike = [case for case in plan.cases if finding.case.casefold() in case.name.casefold()]
    before = (case for case in alike if case.file == finding.file and case.line <= (finding.line or 0))
    case = max(before, key=lambda case: case.line, default=None)
    if case is None:
        return finding
    by_name = len(alike) == 1 and case.name.isprintable() and not case.name.startswith("-")
    options = {
        "cases": args.cases,
        "server": finding.server if len(plan.config.servers) > 1 and not (args.command or args.url) else None,
        "era": finding.era,
        "transport": finding.transport if len(plan.transports.get(finding.server or "", ())) > 1 else None,
        "timeout": args.timeout,
    }
    words = ["check", "--only=cases", "-k", case.name if by_name else f"{case.file}:{case.line}"]
    words += [f"--{name}={value}" for name, value in options.items() if value]
    words += [word for word in plan.approve_options if word != f"--contract={args.contract}"]
    return replace(finding, rerun=f"{typed_program()} {shlex.join(words)}")


def _refuse_empty_run(plan: Plan, report: Report, *, whole: bool) -> None:
    """A narrowed run may leave its cases to another, but no run passes without checking anything."""
    ran_cases = any(report.data.get("cases", {}).values())
    generated = any(counts["calls"] for counts in report.data.get("generated", {}).values())
    idle = set(plan.groups) <= {"cases", "generate"} and not (ran_cases or generated)
    # A Nox cell of one era is part of a run over all of them.
    if plan.cases and not ran_cases and (whole or (idle and not requested_era())):
        raise InputError(f"{plan.cases[0].file}: no case applies to the servers and eras that were tested")
    if idle and not plan.cases:
        raise InputError(" ".join(["nothing was checked, since no tool was called.", *report.notes]))


def _plan(args: argparse.Namespace, selection: Selection, tools: frozenset[str]) -> Plan:
    config = selection.config
    check_policy(config)
    flagged = {name for name in ("contract", "cases", "generate") if getattr(args, name)}
    groups = flagged.union(args.only or ("lint", "wire"))
    if (args.allow or args.seed is not None) and "generate" not in groups:
        raise InputError("--allow and --seed are for generated calls; add --generate")
    notes = []
    for name in ("contract", "cases"):
        if name in flagged or (args.only and name not in groups) or not (selection.from_config or args.only):
            continue
        path = getattr(config, name)
        if name == "cases" and selection.entries:
            cause = f"{args.config} is a host's file, so its servers get no case unless --cases names one"
            if args.only:
                raise InputError(cause)
            notes += [f"{cause}."] if path.exists() else []
        elif path.exists() or _is_declared(name, selection):
            groups.add(name)
        # A server without a safe tool has no cases, and the session that asks for them must still pass.
        elif not args.only or (name == "cases" and selection.from_config and len(groups) > 1):
            refuse_if_lost(name, path, config)
            groups.discard(name)
            notes.append(f"There is no {documents.display(path)}, so the {name} check did not run.")
    seed = config.generate.seed if args.seed is None else args.seed
    contract = load_contract(args.contract or config.contract) if "contract" in groups else None
    # A pin also limits a run that does not compare with it.
    pin = contract or (load_contract(config.contract) if selection.has_contract else None)
    if contract and tools:
        contract = narrowed(contract, tools)
    plan = Plan(
        replace(config, generate=Generate((*config.generate.allow, *args.allow), seed)),
        selection.servers,
        eras={server.name: selection.eras(server) for server in selection.servers},
        transports={server.name: selection.transports(server) for server in selection.servers},
        heavy=args.heavy,
        groups=[group for group in GROUPS if group in groups],
        contract=contract,
        tools=tools or (pin.pinned if pin else frozenset()),
        identities="contract" in groups - flagged
        and not (contract and contract.pinned)
        and any(_takes_tokens(selection, s) for s in selection.servers),
        notes=notes,
        approve_options=_approve_options(args),
    )
    if (args.tag or args.name is not None) and "cases" not in groups:
        flag = "--tag" if args.tag else "-k"
        raise InputError(f"{flag} chooses among cases, and this run plays none; add --cases")
    return _with_cases(plan, args, selection) if "cases" in groups else plan


def _is_declared(key: str, selection: Selection) -> bool:
    """Whether lockstep.yml names the file. Where `init` puts a server's cases, there may be none yet."""
    if not selection.inherits_cases:
        return False
    config, server = selection.config, selection.servers[0]
    data = documents.read(Path(config.file)).data
    if key not in data["servers"][server.name]:
        return key in data
    return key == "contract" or server.cases != with_own_files(server, config.root).cases


def _takes_tokens(selection: Selection, server: Server) -> bool:
    return bool(selection.config.identities and server.auth) and "http" in selection.transports(server)


def _with_cases(plan: Plan, args: argparse.Namespace, selection: Selection) -> Plan:
    from mcp_lockstep.cases.case_files import load_cases
    from mcp_lockstep.cases.selection import left_by_tags, named, select

    config, path = plan.config, args.cases or plan.config.cases
    declared = config.servers if selection.inherits_cases else {}
    loaded = load_cases(path, declared, config.identities) if declared else load_cases(path)
    chosen = select(loaded, config, declared.values(), tags=args.tag, skip_tags=args.skip_tag)
    notes = [*plan.notes, *left_by_tags(loaded, chosen)]
    if args.name is not None:
        tagged, chosen = chosen, named(chosen, args.name)
        notes.append(f"-k chose {len(chosen)} of {len(tagged)} cases.")
    if args.tool:
        tagged, chosen = chosen, [c for c in chosen if any(step.target in plan.tools for step in c.steps)]
        notes.append(f"--tool chose {len(chosen)} of {len(tagged)} cases.")
    some = bool(args.tag or args.tool) or args.name is not None
    return replace(plan, cases=chosen, tagged=some, all_cases=len(chosen) == len(loaded), notes=notes)


def _approve_options(args: argparse.Namespace) -> list[str]:
    named = ("contract", "config", "transport")
    words = [f"--{name}={getattr(args, name)}" for name in named if getattr(args, name)]
    words += [f"--env={name}={value}" for name, value in args.env]
    words += typed(ServerOptions, args).sandbox_words()
    if args.url:
        from mcp_lockstep.launch.endpoint import shown

        words.append(f"--url={args.url if '${' in args.url else shown(args.url)}")
    words += [f"--header={name}: {value if '${' in value else MASK}" for name, value in args.header]
    return [*words, "--", *args.command] if args.command else words


def _groups(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in GROUPS:
            raise argparse.ArgumentTypeError(f"there is no group {name!r}; {suggestion(name, GROUPS)}")
    return names
