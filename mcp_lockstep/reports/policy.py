"""Applying the levels and waivers of lockstep.yml to findings."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config, Waiver, find_config, load_config
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Condition, Group, Rule, rule_modules, rule_named

_NARROWING_KEYS: Final = ("server", "era", "transport", "tool", "path")


@dataclass(frozen=True)
class RunScope:
    """What a run tried. A waiver for anything else had no chance to match, and is not stale."""

    groups: Collection[Group] = ()
    """The rule groups whose checks all ran."""
    servers: Collection[str] = ()
    eras: Collection[str] = ()
    transports: Collection[str] = ()
    conditions: Collection[Condition] = ()

    def covers(self, rule: Rule) -> bool:
        return rule.group in self.groups and all(condition in self.conditions for condition in rule.needs)


def config_or_defaults(path: Path | None) -> Config:
    """The settings for a command that works on files alone: lockstep.yml's, or else the defaults."""
    path = path or find_config(Path.cwd())
    return load_config(path) if path else Config()


def check_policy(config: Config) -> None:
    """Refuse a rule id that does not exist: misspelt, it would do nothing in silence."""
    named = [(rule, entry.line) for rule, entry in config.rules.items()]
    named += [(waiver.rule, waiver.line) for waiver in config.waivers]
    known = rule_modules() if named else {}
    for rule, line in named:
        if rule not in known:
            raise InputError(f"{config.file}:{line}: {unknown_rule(rule, known)}")


def unknown_rule(rule: str, known: Iterable[str]) -> str:
    hint = suggestion(rule, known)
    if not hint.endswith("?"):  # The catalogue is too long to spell out here.
        hint = "`mcp-lockstep explain` lists them all"
    return f"there is no rule {rule!r}; {hint}"


def apply_policy(
    findings: Iterable[Finding], config: Config, reach: RunScope | None = None
) -> tuple[tuple[Finding, ...], tuple[str, ...]]:
    """The findings that stand, at this repo's levels, and a note on each waiver and level that was used."""
    check_policy(config)
    standing: list[Finding] = []
    waived: Counter[Waiver] = Counter()
    for finding in findings:
        matching = [waiver for waiver in config.waivers if _matches(waiver, finding)]
        if matching and finding.new_words:
            finding = replace(finding, message=f"{finding.message} (a waiver does not cover new words)")
            matching = []
        waived.update(matching)
        if not matching:
            standing.append(finding)
    standing += [
        _stale(waiver, config, reach)
        for waiver in config.waivers
        if reach and not waived[waiver] and _could_match(waiver, config, reach)
    ]
    notes = [
        f"Waived {count} finding{'s' * (count != 1)} of {waiver.rule} "
        f"({config.file}:{waiver.line}): {waiver.reason}"
        for waiver, count in waived.items()
    ]
    found = {rule for finding in standing if config.rules for rule in _rules_of(finding)}
    notes += [
        f"{rule} has the level {entry.level} here ({config.file}:{entry.line}): {entry.reason}"
        for rule, entry in config.rules.items()
        if rule in found
    ]
    return tuple(relevelled(finding, config) for finding in standing), tuple(notes)


def relevelled(finding: Finding, config: Config) -> Finding:
    named = [rule for rule in _rules_of(finding) if rule in config.rules] if config.rules else []
    return replace(finding, level=config.rules[named[0]].level) if named else finding


def is_waived(finding: Finding, config: Config) -> bool:
    return not finding.new_words and any(_matches(waiver, finding) for waiver in config.waivers)


def stated_reason(finding: Finding, config: Config) -> str | None:
    """The reason that lockstep.yml gives for waiving the finding, or for its level."""
    waived = (
        waiver.reason for waiver in config.waivers if _matches(waiver, finding) and not finding.new_words
    )
    levels = (config.rules[rule].reason for rule in _rules_of(finding) if rule in config.rules)
    return next(waived, None) or next(levels, None)


def _rules_of(finding: Finding) -> tuple[str, ...]:
    """The ids by which lockstep.yml may mean the finding, its own first."""
    return finding.rule, *rule_named(finding.rule).split_from


def _matches(waiver: Waiver, finding: Finding) -> bool:
    return waiver.rule in _rules_of(finding) and all(
        getattr(waiver, key) in (None, getattr(finding, key)) for key in _NARROWING_KEYS
    )


def _could_match(waiver: Waiver, config: Config, reach: RunScope) -> bool:
    # CI runs every server in one job but each era in its own. So a waiver for any server is judged only when
    # all of them ran, while one for any era must be judged in each, or it never would be.
    servers = [waiver.server] if waiver.server else config.servers
    return (
        reach.covers(rule_named(waiver.rule))
        and all(server in reach.servers for server in servers)
        and waiver.era in (None, *reach.eras)
        and waiver.transport in (None, *reach.transports)
    )


WAIVER_STALE: Final = Rule(
    "waiver-stale",
    "error",
    "A waiver in lockstep.yml matches no finding",
    group="review",
    why="A waiver that outlives its fault would hide that fault if it came back.",
    fix="Remove the waiver. If the fault remains in one era or on one transport, say which with the "
    "waiver's `era` or `transport`.",
)


def _stale(waiver: Waiver, config: Config, reach: RunScope) -> Finding:
    narrowed = ", ".join(f"{key} {value}" for key in _NARROWING_KEYS if (value := getattr(waiver, key)))
    message = f"the waiver of {waiver.rule}{f' ({narrowed})' if narrowed else ''} matches nothing; remove it"
    declared = {era for server in config.servers.values() for era in server.eras}
    if not waiver.era and (untested := declared.difference(reach.eras)):
        message += f", or add `era: {min(untested)}` if it is needed there"
    return WAIVER_STALE.finding(message, file=config.file, line=waiver.line)
