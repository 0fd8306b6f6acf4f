"""What one run of `check` is to do, and what it has found so far."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.config import Config, Generate
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Contract, narrowed
from mcp_lockstep.documents import display, read
from mcp_lockstep.driver.selection import Selection, ServerOptions, with_own_files
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.git import git_answer, repository_of
from mcp_lockstep.reports.policy import check_policy
from mcp_lockstep.secrets import MASK

if TYPE_CHECKING:
    from mcp_lockstep.cases.case import Case

GROUPS: Final = ("lint", "contract", "wire", "cases", "generate")


@dataclass(frozen=True)
class CheckOptions:
    """The flags of `check`, each under its own name. `name` is that of -k."""

    only: Sequence[str] | None = None
    contract: Path | None = None
    cases: Path | None = None
    name: str | None = None
    tag: Sequence[str] = ()
    skip_tag: Sequence[str] = ()
    generate: bool = False
    allow: Sequence[str] = ()
    seed: int | None = None
    heavy: bool = False
    tool: Sequence[str] = ()
    newest: bool = False
    verbose: bool = False


@dataclass(frozen=True)
class Plan:
    """One run of `check`, with its contract and cases already loaded."""

    config: Config
    servers: Sequence[Server]
    eras: Mapping[str, Sequence[Era]]
    """The eras of each server. Empty where they are to be detected."""
    transports: Mapping[str, Sequence[TransportName]]
    groups: Sequence[str]
    contract: Contract | None = None
    tools: frozenset[str] = frozenset()
    """If any tools are named, only those are linted, compared and given generated calls."""
    identities: bool = False
    """Hold each identity to its own contract as well."""
    cases: Sequence["Case"] = ()
    tagged: bool = False
    """Only the cases with certain tags were asked for."""
    all_cases: bool = True
    """No case was left out for its tags."""
    heavy: bool = False
    notes: Sequence[str] = ()
    approve_options: Sequence[str] = ()
    """What `approve` must be told to reach the same contract and server."""
    beside_other_eras: bool = False
    """Other runs of the same gate check the eras that this one leaves out."""

    def makes_sequences(self, server: Server) -> bool:
        """Of the runs of a gate, that of the server's first era does."""
        is_later = self.beside_other_eras and server.eras and server.eras[0] not in self.eras[server.name]
        return "generate" in self.groups and not is_later

    def in_focus(self, served: Contract) -> Contract:
        return narrowed(served, self.tools) if self.tools else served


@dataclass(frozen=True)
class ServerReport:
    """What came of one server on one transport."""

    survey: Survey
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    """Notes on the checks that could not run."""


@dataclass
class Results:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)


def plan_of(options: CheckOptions, selection: Selection, tools: frozenset[str]) -> Plan:
    config = selection.config
    check_policy(config)
    flagged = {name for name in ("contract", "cases", "generate") if getattr(options, name)}
    groups = flagged.union(options.only or ("lint", "wire"))
    if (options.allow or options.seed is not None) and "generate" not in groups:
        raise InputError("--allow and --seed are for generated calls; add --generate")
    notes = []
    for name in ("contract", "cases"):
        if (
            name in flagged
            or (options.only and name not in groups)
            or not (selection.from_config or options.only)
        ):
            continue
        path = getattr(config, name)
        if name == "cases" and selection.entries:
            file = selection.options.config
            cause = f"{file} is a host's file, so its servers get no case unless --cases names one"
            if options.only:
                raise InputError(cause)
            notes += [f"{cause}."] if path.exists() else []
        elif path.exists() or _is_declared(name, selection):
            groups.add(name)
        # A server without a safe tool has no cases, and the session that asks for them must still pass.
        elif not options.only or (name == "cases" and selection.from_config and len(groups) > 1):
            refuse_if_lost(name, path, config)
            groups.discard(name)
            notes.append(f"There is no {display(path)}, so the {name} check did not run.")
    seed = config.generate.seed if options.seed is None else options.seed
    contract = load_contract(options.contract or config.contract) if "contract" in groups else None
    # A pin also limits a run that does not compare with it.
    pin = contract or (load_contract(config.contract) if selection.has_contract else None)
    if contract and tools:
        contract = narrowed(contract, tools)
    plan = Plan(
        replace(config, generate=Generate((*config.generate.allow, *options.allow), seed)),
        selection.servers,
        eras={server.name: selection.eras(server) for server in selection.servers},
        transports={server.name: selection.transports(server) for server in selection.servers},
        heavy=options.heavy,
        groups=[group for group in GROUPS if group in groups],
        contract=contract,
        tools=tools or (pin.pinned if pin else frozenset()),
        identities="contract" in groups - flagged
        and not (contract and contract.pinned)
        and any(_takes_tokens(selection, s) for s in selection.servers),
        notes=notes,
        approve_options=_approve_options(options.contract, selection.options),
    )
    if (options.tag or options.name is not None) and "cases" not in groups:
        flag = "--tag" if options.tag else "-k"
        raise InputError(f"{flag} chooses among cases, and this run plays none; add --cases")
    return _with_cases(plan, options, selection) if "cases" in groups else plan


def _is_declared(key: str, selection: Selection) -> bool:
    """Whether lockstep.yml names the file. Where `init` puts a server's cases, there may be none yet."""
    if not selection.inherits_cases:
        return False
    config, server = selection.config, selection.servers[0]
    data = read(Path(config.file)).data
    if key not in data["servers"][server.name]:
        return key in data
    return key == "contract" or server.cases != with_own_files(server, config.root).cases


def _takes_tokens(selection: Selection, server: Server) -> bool:
    return bool(selection.config.identities and server.auth) and "http" in selection.transports(server)


def _with_cases(plan: Plan, options: CheckOptions, selection: Selection) -> Plan:
    from mcp_lockstep.cases.case_files import left_by_tags, load_cases, named, select

    config, path = plan.config, options.cases or plan.config.cases
    declared = config.servers if selection.inherits_cases else {}
    loaded = load_cases(path, declared, config.identities) if declared else load_cases(path)
    chosen = select(loaded, config, declared.values(), tags=options.tag, skip_tags=options.skip_tag)
    notes = [*plan.notes, *left_by_tags(loaded, chosen)]
    if options.name is not None:
        tagged, chosen = chosen, named(chosen, options.name)
        notes.append(f"-k chose {len(chosen)} of {len(tagged)} cases.")
    if options.tool:
        tagged, chosen = chosen, [c for c in chosen if any(step.target in plan.tools for step in c.steps)]
        notes.append(f"--tool chose {len(chosen)} of {len(tagged)} cases.")
    some = bool(options.tag or options.tool) or options.name is not None
    return replace(plan, cases=chosen, tagged=some, all_cases=len(chosen) == len(loaded), notes=notes)


def _approve_options(contract: Path | None, servers: ServerOptions) -> list[str]:
    named = {"contract": contract, "config": servers.config, "transport": servers.transport}
    words = [f"--{name}={value}" for name, value in named.items() if value]
    words += [f"--env={name}={value}" for name, value in servers.env]
    words += servers.sandbox_words()
    if servers.url:
        from mcp_lockstep.launch.endpoint import shown

        words.append(f"--url={servers.url if '${' in servers.url else shown(servers.url)}")
    words += [f"--header={name}: {value if '${' in value else MASK}" for name, value in servers.header]
    return [*words, "--", *servers.command] if servers.command else words


def refuse_if_lost(key: str, path: Path, config: Config) -> None:
    """`path` is the default of that key in lockstep.yml, and does not exist."""
    name = path.relative_to(config.root).as_posix()
    repository = repository_of(config.root)
    if moved := _near_miss(name, config.root):
        cause = f"but there is {display(config.root / moved)}; move that back, or name it"
    elif repository and git_answer(config.root, "ls-tree", "HEAD", "--", name):
        cause = "though the last commit has it; restore it, commit its removal, or name its new place"
    else:
        return
    raise InputError(f"there is no {display(path)}, {cause} under `{key}` in {config.file}")


def _near_miss(name: str, root: Path) -> str | None:
    """Both defaults lie one folder down, so that is where a renamed folder or file would be."""
    if name.count("/") > 1:
        return None  # It is a server's own, and the files of other servers look much like it.
    others = [path.relative_to(root).as_posix() for path in root.glob("[!.]*/*")]
    moved = (
        other
        for other in others
        if other.endswith("/tools.contract.json") and other.endswith(Path(name).name)
    )
    return next(moved, None) or next(iter(difflib.get_close_matches(name, others, 1, 0.9)), None)
