"""A server's reference for its users, in Markdown: the contract, with examples from the cases."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import unified_diff
from itertools import islice
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Case, Step, expects_failure
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.matchers import MATCHERS
from mcp_lockstep.cases.playback import PLACEHOLDER
from mcp_lockstep.config import Config
from mcp_lockstep.config.model import fits_template
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import SUBJECTS, Contract, Entry, is_read_only
from mcp_lockstep.documents import display, read_text
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.documents.walk import member, strings
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.structure import References
from mcp_lockstep.reports.formats import code, escaped, fenced
from mcp_lockstep.rules import Rule

_MOST_ROWS: Final = 200
_MOST_VALUES: Final = 30
_NOTED: Final = {
    "default": "default",
    "format": "format",
    "pattern": "pattern",
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
    "multipleOf": "a multiple of",
    "minLength": "least length",
    "maxLength": "greatest length",
    "minItems": "fewest items",
    "maxItems": "most items",
}

_Schemas = list[dict[str, Any]]
"""All the schemas that apply to one value."""


def field_table(heading: str, schema: Any) -> str:
    """The table of a schema's fields. Empty for a schema without fields."""
    references = References(schema)
    rows = list(islice(_rows(references, _applying(references, [schema]), "", set()), _MOST_ROWS + 1))
    more = f"\n\nOnly the first {_MOST_ROWS} fields are listed." if len(rows) > _MOST_ROWS else ""
    return table((heading, "Type", "Required", "Description"), rows[:_MOST_ROWS]) + more


def table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cell_code(text: str) -> str:
    return code(text).replace("|", "\\|")


def _applying(references: References, schemas: list[Any]) -> _Schemas:
    return [part for schema in schemas for _, part in references.in_place((), schema)]


def _rows(references: References, schemas: _Schemas, path: str, above: set[int]) -> Iterator[tuple[str, ...]]:
    """A row for each field at any depth. A schema that holds itself is spelt out once."""
    schemas = [schema for schema in schemas if id(schema) not in above]
    above = above | set(map(id, schemas))
    forms = [schema for schema in schemas if isinstance(schema.get("properties"), dict)]
    has_choice = len(forms) > 1 and any("anyOf" in schema or "oneOf" in schema for schema in schemas)
    fields: dict[str, list[Any]] = {}
    for name, field in (pair for form in forms for pair in form["properties"].items()):
        fields.setdefault(name, []).append(field)
    for name, declared in fields.items():
        field, own = _applying(references, declared), f"{path}.{name}" if path else name
        needs = [name in _listed(schema, "required") for schema in (forms if has_choice else schemas)]
        required = "no" if not any(needs) else "in some forms" if has_choice and not all(needs) else "yes"
        yield cell_code(own), _type(references, field), required, _description(field)
        yield from _rows(references, field, own, above)
    if items := [schema["items"] for schema in schemas if "items" in schema]:
        yield from _rows(references, _applying(references, items), f"{path}[]", above)


def _type(references: References, schemas: _Schemas, *, nested: bool = False) -> str:
    words: list[str] = []
    for schema in schemas:
        values = [schema["const"]] if "const" in schema else _listed(schema, "enum")
        words += map(_value, values)
        for name in () if values else _listed(schema, "type") or filter(None, [schema.get("type")]):
            items = [] if nested or name != "array" else _applying(references, [schema.get("items")])
            words.append(f"array of {_type(references, items, nested=True)}" if items else escaped(str(name)))
    words = sorted(dict.fromkeys(words), key=lambda word: word == "null")
    if len(words) > _MOST_VALUES:
        words[_MOST_VALUES:] = [f"one of {len(words) - _MOST_VALUES} more"]
    return " or ".join(words) or "any"


def _description(schemas: _Schemas) -> str:
    text = next((escaped(str(schema["description"])) for schema in schemas if "description" in schema), "")
    notes = [
        f"{word} {_value(schema[key])}" for key, word in _NOTED.items() for schema in schemas if key in schema
    ]
    if any(schema.get("deprecated") is True for schema in schemas):
        notes.append("deprecated")
    return f"{text} ({', '.join(dict.fromkeys(notes))})".lstrip() if notes else text


def _listed(schema: dict[str, Any], keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _value(value: Any) -> str:
    return cell_code(json.dumps(value, ensure_ascii=False))


FIRST_LINE: Final = "<!-- Written by `mcp-lockstep docs`. To change it, change the server or its cases. -->"
_HEADINGS: Final = dict(zip(SUBJECTS, ("Tools", "Prompts", "Resources", "Resource templates"), strict=True))
_MOST_EXAMPLES: Final = 2
_DIFF_LINES: Final = 20
_UNKNOWN: Final = object()

_Example = tuple[Case, Step]


def render_reference(contract: Contract, cases: Sequence[Case], config: Config) -> str:
    examples = _examples(cases)
    blocks = [FIRST_LINE, "# Reference", *_paragraphs(contract.offer and contract.offer.instructions)]
    needs = contract.offer.needs if contract.offer else {}
    for kind, subject in SUBJECTS.items():
        entries = contract.with_hidden_tools().by_key(kind)
        if entries:
            blocks.append(f"## {_HEADINGS[kind]}")
        for key, entry in sorted(entries.items()):
            shown_to = needs.get(key, ()) if kind == "tools" else ()
            facts = _facts(entry, config.offered_by(key, subject), shown_to)
            blocks += [f"### {code(key)}", *_paragraphs(entry.get("description")), "\n".join(facts)]
            blocks += _tables(entry)
            targets = [key]
            if kind == "resourceTemplates":
                targets = [uri for of, uri in examples if of == subject and fits_template(key, uri)]
            own = (example for target in targets for example in examples.get((subject, target), ()))
            for case, step in sorted(own, key=_plainest)[:_MOST_EXAMPLES]:
                blocks += _example(case, step)
    return "\n\n".join(filter(None, blocks)) + "\n"


def _paragraphs(text: object) -> list[str]:
    """A text as Markdown paragraphs that keep its line breaks and have no other markup."""
    lines = "\n".join(map(escaped, str(text or "").splitlines()))
    return [paragraph.replace("\n", "\\\n") for paragraph in re.split(r"\n{2,}", lines.strip())]


def _facts(entry: Entry, servers: Sequence[str], needs: Sequence[str]) -> Iterator[str]:
    for key, label in (("title", "Title"), ("mimeType", "Media type")):
        if entry.get(key):
            yield f"- {label}: {escaped(str(entry[key]))}"
    hints = member(entry, "annotations")
    if is_read_only(entry):
        yield "- It only reads."
    elif "destructiveHint" in hints:
        yield (
            "- It may delete or overwrite."
            if hints["destructiveHint"]
            else "- It adds, and destroys nothing."
        )
    if hints.get("idempotentHint") is True:
        yield "- Repeating a call has no further effect."
    if hints.get("openWorldHint") is True:
        yield "- It reaches outside services."
    if servers:
        yield f"- Offered only by: {', '.join(map(code, servers))}"
    if needs:
        yield f"- Shown only to a client with: {' or '.join(map(code, needs))}"


def _tables(entry: Entry) -> Iterator[str]:
    yield field_table("Argument", entry.get("inputSchema"))
    yield field_table("Result", entry.get("outputSchema"))
    arguments = entry["arguments"] if isinstance(entry.get("arguments"), list) else []
    rows: list[tuple[str, ...]] = [
        (
            cell_code(str(argument.get("name"))),
            "yes" if argument.get("required") else "no",
            escaped(str(argument.get("description") or "")),
        )
        for argument in arguments
        if isinstance(argument, dict)
    ]
    yield table(("Argument", "Required", "Description"), rows)


def _examples(cases: Sequence[Case]) -> dict[tuple[str, str], list[_Example]]:
    """By what it calls, each case's last step that succeeds and is no test of a fault."""
    found: dict[tuple[str, str], list[_Example]] = {}
    for case in cases:
        last = {
            (step.kind, step.target): step
            for step in case.steps
            if not (step.setup or step.interrupt or expects_failure(step.expect))
            and not any(reply.fault for reply in step.script)
        }
        for key, step in last.items():
            found.setdefault(key, []).append((case, step))
    return found


def _plainest(example: _Example) -> tuple[bool, ...]:
    case, step = example
    return (
        "smoke" not in case.tags,
        case.left_to_check or case.uses_upstream,
        _has_placeholder(step.arguments),
        not step.expect,
    )


def _example(case: Case, step: Step) -> Iterator[str]:
    # A case without a name is called after its line, which would change with every edit above it.
    name = "" if case.name.endswith(f":{case.line})") else f": {escaped(case.name)}"
    earlier = dict.fromkeys(code(previous.target) for previous in case.steps[: case.steps.index(step)])
    yield f"**Example**{name}" + f" (after {', '.join(earlier)})" * bool(earlier)
    yield fenced(_json({"uri": step.target} if step.kind == "resource" else step.arguments), "json")
    if isinstance(answer := _literal(step.expect), dict):
        answer.pop("isError", None)
        yield from ("The answer holds:", fenced(_json(answer), "json")) if answer else ()


def _literal(expected: Any) -> Any:
    """The part of an expectation that states values, without what only a matcher describes."""
    if isinstance(expected, list):
        items = list(map(_literal, expected))
        return _UNKNOWN if _UNKNOWN in items else items
    if not isinstance(expected, Mapping):
        return _UNKNOWN if _has_placeholder(expected) else expected
    if "exact" in expected:
        return _UNKNOWN if _has_placeholder(expected["exact"]) else expected["exact"]
    members = {name: _literal(value) for name, value in expected.items() if name not in MATCHERS}
    return {name: value for name, value in members.items() if value is not _UNKNOWN} or _UNKNOWN


def _has_placeholder(value: Any) -> bool:
    return any(PLACEHOLDER.search(text) for _, text in strings(value))


def _json(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 100 else json.dumps(value, ensure_ascii=False, indent=2)


REFERENCE_STALE: Final = Rule(
    "reference-stale",
    "error",
    "The committed reference is not what the contract and the cases give now",
    group="release",
    why="Its readers would call tools as they no longer are.",
    fix="Run `mcp-lockstep docs --out`, and commit the file.",
)


def staleness(file: Path, reference: str) -> Iterator[Finding]:
    committed = read_text(file).rstrip().splitlines() if file.exists() else []
    changes = unified_diff(committed, reference.splitlines(), n=0, lineterm="")
    if lines := list(islice(changes, 2, 2 + _DIFF_LINES)):
        state = "is out of date" if committed else "has not been written"
        yield REFERENCE_STALE.finding(
            f"the reference {state}; run `mcp-lockstep docs --out {display(file)}`",
            file=display(file),
            evidence="\n".join(lines) if committed else None,
        )


def reference_for(
    config: Config, server: str | None, contract_path: Path | None, cases_path: Path | None
) -> str:
    """The reference of one server, or of all. The two paths stand in for those of lockstep.yml."""
    if server:
        if server not in config.servers:
            raise InputError(f"{config.file} has no server {server!r}; {suggestion(server, config.servers)}")
        config = config.for_server(config.servers[server])
    contract = load_contract(contract_path or config.contract)
    if server:
        contract = contract.only(lambda subject, key: config.offers(server, key, subject))
    path = cases_path or config.cases
    cases = load_cases(path) if cases_path or path.exists() else []
    own = [case for case in cases if not server or server in (case.scope.servers or [server])]
    return render_reference(contract, own, config)


def write_reference(file: Path, reference: str) -> None:
    """Write the reference, but never over a file that someone else wrote."""
    if file.exists() and read_text(file).strip() and FIRST_LINE not in read_text(file):
        raise InputError(f"{display(file)}: `docs` did not write it; delete it, or name another file")
    write_atomically(file, reference)
