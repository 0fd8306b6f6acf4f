"""`mcp-lockstep versions`: the tag, the packages and serverInfo agree, and the bump fits the changes."""

import argparse
from dataclasses import replace

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.config import Config
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.release.changes import overtaken_by, previous_release, release_notes, tag_under_test
from mcp_lockstep.release.versions import (
    mismatches,
    not_raised,
    package_versions,
    registry_entry_versions,
    server_info_versions,
    too_small,
)
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.reports.release_notes import verdict
from mcp_lockstep.semver import VersionTag, parse_tag


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag",
        metavar="TAG",
        help="check as if the working tree had this tag (default: the tag that CI is building, or HEAD's)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.tag is not None and not parse_tag(args.tag):
        raise InputError(f"--tag {args.tag!r} names no version; write it like v1.2.0")
    selection = select_servers(args)
    config = selection.config
    check_policy(config)
    name = args.tag or tag_under_test(config.root)
    tag = parse_tag(name or "")
    bump = _check_bump(config, tag)
    agreement = _check_agreement(selection if args.server else _released_by(tag, selection), name)
    findings, policy = apply_policy((*bump.findings, *agreement.findings), config)
    notes = (*agreement.notes, *bump.notes, *policy)
    if name is None:
        notes += ("No tag is being released, so no version was demanded. `--tag v1.2.0` tries one out.",)
    report = Report(f"versions {name or ''}".strip(), findings, notes=notes, data={"tag": name, **bump.data})
    return emit(report, args.format, args.junit)


def _released_by(tag: VersionTag | None, selection: Selection) -> Selection:
    """A tag such as `python-v1.2.0` releases only the server that it names."""
    prefix = tag.series.rstrip("-_/@") if tag else ""
    named = tuple(
        server for server in selection.servers if prefix and prefix in (server.name, server.cwd.name)
    )
    return replace(selection, servers=named or selection.servers)


def _check_bump(config: Config, tag: VersionTag | None) -> Report:
    previous = previous_release(config.root, tag)
    changes = release_notes(config, previous)
    findings: tuple[Finding, ...] = ()
    if tag and (earlier := overtaken_by(config.root, tag)):
        findings, note = (not_raised(tag, earlier),), f"Base: none. {earlier.name} is not an earlier version."
    elif previous is None:
        note = "Base: none. No earlier release is tagged, so any version will do."
    elif changes.not_compared:
        note = f"Base: {previous.base}. The size of the bump was not checked. {changes.not_compared}"
    else:
        findings = tuple(too_small(tag, changes)) if tag else ()
        note = f"Base: {previous.base}, the previous release. {verdict(changes)}"
    least = changes.least_version
    data = {
        "base": previous and previous.base.commit,
        "bump": changes.bump,
        "least_version": least and str(least),
    }
    return Report("bump", findings, notes=(note,), data=data)


def _check_agreement(selection: Selection, tag: str | None) -> Report:
    notes, statements = [], []
    for server in selection.servers:
        statements += (packages := list(package_versions(server)))
        if not packages:
            notes.append(f"{server.name}: found no package with a version in its folder.")
    for folder in dict.fromkeys([selection.config.root, *(server.cwd for server in selection.servers)]):
        statements += registry_entry_versions(folder)
    # What lockstep.yml has at a URL was deployed earlier, and is not the code under test.
    deployed = [server for server in selection.servers if server.url and selection.from_config]
    notes += (f"{server.name} runs at a URL, so its serverInfo was not read." for server in deployed)
    surveys = replace(selection, servers=tuple(s for s in selection.servers if s not in deployed)).surveys()
    statements += (statement for survey in surveys for statement in server_info_versions(survey))
    if sources := dict.fromkeys(statement.source for statement in statements):
        notes.append(f"Read the version in {', '.join(sources)}.")
    unanswered = (gap for survey in surveys for gap in survey.unspoken)
    return Report("agreement", (*unanswered, *mismatches(statements, tag)), notes=tuple(notes))
