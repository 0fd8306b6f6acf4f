"""Putting existing servers under the gate: what `init` asks of them, and the files that it writes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from mcp_lockstep.adopt.project import runtime_of, versions_for, with_build
from mcp_lockstep.adopt.settings import StarterConfig, settings_for
from mcp_lockstep.adopt.starter_cases import starter_cases
from mcp_lockstep.adopt.workflow import (
    SETUP_ACTION,
    Workflow,
    fresh_workflow_for,
    path_of,
    pinned_source,
    remove_unused_wheels,
    scheduled_workflow_for,
    updated,
    with_record,
    workflow_for,
)
from mcp_lockstep.checks.contract.drift import common_offer, whole_offers
from mcp_lockstep.config import FILE_NAME, Config, load_config
from mcp_lockstep.config.host_files import host_entries
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract, dumps, narrowed, pin_of, refuse_unlisted, tool_names
from mcp_lockstep.documents import display
from mcp_lockstep.driver.leaks import SECRET_LEAKED, passed_secrets
from mcp_lockstep.driver.selection import Selection, ServerOptions, how_to_go_on, with_own_files
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Report
from mcp_lockstep.git import repository_of
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.databases import service_advice
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls, summary
from mcp_lockstep.secrets.ci import secret_name, variables_for_ci
from mcp_lockstep.toolchain.installs import BuildError, build_line
from mcp_lockstep.toolchain.packages import package_of

_ACTIONS: Final = {"written": "Wrote", "updated": "Updated", "kept": "Kept the existing"}


@dataclass(frozen=True)
class InitOptions:
    """The flags of `init`, each under its own name."""

    tool: Sequence[str] = ()
    build: str | None = None
    schedule: bool = False
    vendor: bool = False


def adopt(options: InitOptions, named: ServerOptions) -> Report:
    root = Path.cwd()
    repository = repository_of(root) or root
    is_named = host_entries(named.config) if named.config else named.command or named.url
    # A repo that was generated from the template gets its workflows from there.
    if (
        not (is_named or named.config)
        and (root / FILE_NAME).exists()
        and not (root / "mcp_lockstep").exists()
    ):
        config = load_config(root / FILE_NAME)
        saved = _save({}, list(config.servers.values()), variables_for_ci(config), options)
        return replace(saved, notes=(*saved.notes, *_about_builds(config, repository)))
    if not is_named:
        raise InputError(
            "init writes lockstep.yml, so name the server itself: mcp-lockstep init -- COMMAND..., "
            "--url URL, or --config with a host's file such as .mcp.json"
        )
    # A lockstep.yml that is already there says where the other files belong.
    existing_config = load_config(root / FILE_NAME) if (root / FILE_NAME).exists() else Config()
    selection = named.select()
    buildable = (_with_build(server, options.build, repository) for server in selection.servers)
    selection = replace(selection, servers=tuple(buildable))
    if options.schedule:
        selection.at_newest_releases()  # Fails early if no server has a newest release.
    surveys = _surveys(selection)
    faults = [gap for survey in surveys for gap in survey.gaps]
    contracts = {} if faults else _contracts(surveys, selection.config, options.tool)
    faults += [
        SECRET_LEAKED.finding(f"the server's lists hold {kind}, which the contract would repeat", server=name)
        for name, contract in contracts.items()
        for kind in passed_secrets(dumps(contract))
    ]
    if faults:
        sound = [survey.server for survey in surveys if all(f.server != survey.server.name for f in faults)]
        refusal = ("Wrote nothing: mend this first.", *how_to_go_on(sound))
        return Report("init", tuple(faults), notes=refusal, data={"written": []})

    servers = [_as_declared(survey, existing_config, own_files=bool(selection.entries)) for survey in surveys]
    private = {entry.name: entry.from_env_file() for entry in selection.entries}
    settings = settings_for(servers, root, repository, versions_for(servers), private)
    files, notes, advice = {root / FILE_NAME: settings.text}, list(selection.notes), list[str]()
    for survey, server in zip(surveys, servers, strict=True):
        contract, prefix = contracts[server.name], f"{server.name}: " if selection.entries else ""
        files[root / (server.contract or existing_config.contract)] = dumps(contract)
        notes += (prefix + note for note in _about_server(server, contract, options.tool))
        cases, about_cases = _cases(
            survey, contract, root / (server.cases or existing_config.cases), selection.config
        )
        files |= cases
        advice += (prefix + note for note in about_cases)
    notes += summary([survey.server for survey in surveys])[0]
    # The workflow runs the servers of lockstep.yml, which is never rewritten.
    variables = tuple(dict.fromkeys([*variables_for_ci(existing_config), *settings.variables]))
    saved = _save(files, list(existing_config.servers.values()) or servers, variables, options)
    if not existing_config.servers:
        advice += _about_settings(settings, named.config)
    elif lacking := [entry.name for entry in selection.entries if entry.name not in existing_config.servers]:
        entries = "".join(settings.entries[name] for name in lacking).rstrip()
        advice.append(f"{FILE_NAME} does not have {', '.join(lacking)} yet. Add under `servers`:\n{entries}")
    advice += filter(None, (service_advice(survey.server) for survey in surveys))
    advice += _about_builds(existing_config, repository)
    advice.append("Next, commit the files and run `mcp-lockstep gate`, which does all that CI will.")
    data = {
        "eras": list(dict.fromkeys(era for server in servers for era in server.eras)),
        "servers": [server.name for server in servers],
    }
    return Report("init", notes=(*notes, *saved.notes, *advice), data=data | saved.data)


def _save(
    files: Mapping[Path, str | bytes],
    servers: Sequence[Server],
    variables: Sequence[str],
    options: InitOptions,
) -> Report:
    """Write the files and workflows that are new, and bring the existing workflows up to date."""
    root = Path.cwd()
    repository = repository_of(root) or root
    source, wheel = pinned_source(root, repository, vendor=options.vendor)
    workflows = [workflow_for(root, repository, servers, variables, source)]
    if packaged := [server for server in servers if package_of(server)]:
        workflows.append(fresh_workflow_for(root, repository, packaged, variables, source))
    if options.schedule or path_of(root, repository, "newest").exists():
        workflows.append(scheduled_workflow_for(root, repository, variables, source))
    files = {**files, **wheel, **{workflow.path: with_record(workflow.text) for workflow in workflows}}
    actions = dict.fromkeys(files, "kept") | dict.fromkeys(_write_new(files), "written")
    advice: list[str] = []
    for workflow in (workflow for workflow in workflows if actions[workflow.path] == "kept"):
        existing, name = workflow.path.read_bytes().decode(errors="replace"), display(workflow.path)
        update = updated(existing, workflow.text)
        if update is None:
            advice.append(f"{name} cannot be brought up to date: move it away, and run init again.")
            continue
        if update.text != existing:
            write_atomically(workflow.path, update.text)
            actions[workflow.path] = "updated"
        advice += (f"{name} keeps your edit where init now writes:\n{lines}" for lines in update.unapplied)
    remove_unused_wheels(root, repository)
    new = [workflow for workflow in workflows if actions[workflow.path] != "kept"]
    notes = [f"{_ACTIONS[action]} {display(path)}" for path, action in actions.items()]
    data = {action: [display(path) for path in actions if actions[path] == action] for action in _ACTIONS}
    return Report("init", notes=(*notes, *advice, *_about_workflows(new, variables, source)), data=data)


def _with_build(server: Server, given: str | None, repository: Path) -> Server:
    if given and server.url:
        raise InputError(f"--build is for a server that the gate starts, and {server.name} runs at a URL")
    return with_build(server, repository) if given is None else replace(server, build=given.strip() or ())


def _about_builds(config: Config, repository: Path) -> Iterator[str]:
    """Advice on each server of an existing lockstep.yml that lacks the `build` of its project."""
    for server in (server for server in config.servers.values() if not (server.build or server.install)):
        found = with_build(server, repository)
        if found.build and found.command == server.command and server.runtime != "python":
            yield f"To have the base built too, give {server.name} in {FILE_NAME} `build: {found.build}`."


def _surveys(selection: Selection) -> list[Survey]:
    """Survey the servers. The error names every one that does not answer, so that one more try will do."""

    def attempt(server: Server) -> Survey | ServerError:
        try:
            return replace(selection, servers=(for_made_up_calls(server),)).surveys()[0]
        except BuildError as error:
            return ServerError(f"{error}\nGive init another with --build, or --build '' for none.")
        except ServerError as error:
            return error

    outcomes = concurrently(attempt, selection.servers)
    surveys = [outcome for outcome in outcomes if isinstance(outcome, Survey)]
    if errors := [str(outcome) for outcome in outcomes if isinstance(outcome, ServerError)]:
        raise ServerError("\n".join([*errors, *how_to_go_on([survey.server for survey in surveys])]))
    return surveys


def _contracts(surveys: Sequence[Survey], config: Config, tools: Sequence[str]) -> dict[str, Contract]:
    """Each server's contract. A server that has none of the named tools is pinned whole."""
    offers, contracts = whole_offers(surveys, config), {}
    for name in (survey.server.name for survey in surveys):
        own = [contract for (server, _), contract in offers.items() if server == name]
        contracts[name] = replace(own[0], offer=common_offer(own))
    refuse_unlisted(tools, contracts.values(), "on any server" if surveys[1:] else "on the server")
    return {
        name: contract if tool_names(contract).isdisjoint(tools) else pin_of(contract, tools)
        for name, contract in contracts.items()
    }


def _as_declared(survey: Survey, existing_config: Config, *, own_files: bool) -> Server:
    server = replace(survey.server, eras=tuple(survey.contracts), runtime=runtime_of(survey.server))
    if not own_files:
        return server
    twin = existing_config.servers.get(server.name) or with_own_files(server, existing_config.root)
    return replace(server, contract=twin.contract, cases=twin.cases)


def _cases(survey: Survey, pin: Contract, path: Path, config: Config) -> tuple[dict[Path, str], list[str]]:
    """The file to write, unless there are cases already, and a note on the tools without one."""
    if path.is_file() or any(path.glob("*")):
        return {}, []
    offered = {
        era: narrowed(contract, pin.pinned) if pin.pinned else contract
        for era, contract in survey.contracts.items()
    }
    cases = starter_cases(survey.server, offered, config)
    if cases.count:
        return {path if path.suffix else path / "starter.yml": cases.text}, [cases.note] if cases.note else []
    if not pin.tools:
        return {}, ["There is no case yet: the server has no tool, and no prompt or resource answered."]
    # A file of comments alone would be a broken case file, so it waits outside.
    return {path.with_name("draft-cases.yml"): cases.text}, [
        f"There is no case yet. {cases.note} Finish the drafts and move them to {display(path)}."
    ]


def _write_new(files: Mapping[Path, str | bytes]) -> list[Path]:
    """Write the files that do not exist yet: all of them, or none."""
    written: list[Path] = []
    try:
        for path, text in files.items():
            if not os.path.lexists(path):
                write_atomically(path, text)
                written.append(path)
    except BaseException:
        for path in written:
            path.unlink()
        raise
    return written


def _about_server(server: Server, contract: Contract, tools: Sequence[str]) -> Iterator[str]:
    over = " over the old HTTP+SSE transport" if server.sse else ""
    yield f"Tested the {' and '.join(server.eras)} era{'s' * (len(server.eras) - 1)}{over}."
    if server.build:
        yield f"Built it with `{build_line(server)}`, as each run will, on the branch and at the base."
    if contract.pinned:
        yield f"Pinned only {', '.join(sorted(contract.pinned))}; the rest may change freely."
    elif tools:
        yield "It has none of the tools that --tool names, so all of it is pinned."


def _about_settings(settings: StarterConfig, host_file: Path | None) -> Iterator[str]:
    if settings.variables:
        values = f", to the values that {display(host_file)} gives its servers" if host_file else ""
        names = ", ".join(settings.variables)
        yield f"{FILE_NAME} holds no secret: set {names} wherever you run the gate{values}."
    if settings.local_url:
        yield f"{FILE_NAME} names a URL on this machine: have CI start the server, or give it `http`."
    if settings.local_paths:
        paths = ", ".join(settings.local_paths)
        yield f"{FILE_NAME} names {paths}: another machine will not have that."


def _about_workflows(workflows: Sequence[Workflow], variables: Sequence[str], source: str) -> Iterator[str]:
    if not workflows:
        return
    if source.startswith("./"):
        yield f"Commit {source}: the workflow installs mcp-lockstep from it."
    if not all(workflow.builds for workflow in workflows):
        yield (
            f"If the server must be built, give it a `build` in {FILE_NAME}. "
            f"Steps that install its tools go in {SETUP_ACTION}/action.yml."
        )
    if variables:
        names = ", ".join(map(secret_name, variables))
        yield f"The workflow reads the repository secrets or variables {names}."
