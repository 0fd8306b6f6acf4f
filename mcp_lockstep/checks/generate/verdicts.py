"""Whether the answer to a generated call shows that schema and handler differ."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.outcomes import text_of
from mcp_lockstep.client.reply import MISSING_CAPABILITY
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.driver.caller import Answer
from mcp_lockstep.driver.error_text import (
    ReportedFailure,
    failure_in,
    is_disguised_failure,
    stack_trace,
)
from mcp_lockstep.driver.leaks import STACK_TRACE_LEAKED
from mcp_lockstep.driver.result_content import (
    HOST_IMAGE_REFUSED,
    HOST_TEXT_EMPTY,
    blocks_of,
    fault_matcher,
    refused_by_models,
)
from mcp_lockstep.driver.structured import (
    INTEGER_ROUNDED,
    OUTPUT_SCHEMA_VIOLATED,
    TEXT_FALLBACK_MISSING,
    rounded_integers,
)
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.search.trials import Trial
from mcp_lockstep.secrets import mask, unmasked_parts

_CODE_PAGES: Final = ("ascii", "latin-1", "cp1250", "cp1251", "cp1252", "cp437", "cp850", "cp932", "gbk")
_QUOTED: Final = 160
# Fewer characters than this could stand in an honest answer by chance.
_TELLING: Final = 8
# To report an error is what such a tool is for.
_JUDGING_TOOL: Final = r"(?i)(?:\w*[_.-])?(?:validate|verify|lint|check)"
_PLACEHOLDER: Final = r"\[object [A-Z]\w+\]|<[\w.]+ object (?:[\w.<>]+ )?at 0x[0-9a-fA-F]+>"


@dataclass(frozen=True)
class Verdict:
    rule: Rule
    message: str
    expect: Mapping[str, Any]
    """What a case must expect in order to fail until this is fixed."""


INVALID_CALL_ACCEPTED: Final = Rule(
    "invalid-call-accepted",
    "warning",
    "A call that breaks the schema succeeds",
    group="generate",
    why="Hosts pass on whatever a model writes. A handler that does not check it works on missing or wrong "
    "values and reports success, so the model never corrects its call.",
    fix="Validate the arguments against the schema before the handler runs, or loosen the schema.",
    source=f"{SPEC}/server/tools#security-considerations",
)


def judge_invalid(trial: Trial, answer: Answer) -> Verdict | None:
    failure = failure_in(answer.message)
    if failure is None:
        return Verdict(INVALID_CALL_ACCEPTED, f"a call {trial.about} succeeds", {"isError": True})
    return (
        _raised(trial, failure, {"isError": True})
        if failure.is_internal and not answer.rests_on_nothing
        else None
    )


VALID_CALL_REFUSED: Final = Rule(
    "valid-call-refused",
    "warning",
    "The handler calls arguments invalid that the schema allows",
    group="generate",
    why="The schema is all that a model knows of a tool, so it makes this call and is refused.",
    fix="State the handler's demands in the schema, or let the handler take what the schema allows.",
    source="https://github.com/modelcontextprotocol/servers/pull/4655",
)


def judge_valid(trial: Trial, answer: Answer, minimal: Answer, declared: Collection[str]) -> Verdict | None:
    """Judge the answer to a valid call. `minimal` answered the call with only the required arguments."""
    failure = failure_in(answer.message)
    if failure is None or failure.code == MISSING_CAPABILITY or answer.rests_on_nothing:
        return None
    ordinary = failure_in(minimal.message)
    honest = {"isError": ordinary is not None and minimal is not answer}
    if failure.blames_the_result:
        message = f"the server's SDK refuses the result of a call {trial.about}: {quote_failure(failure)}"
        return Verdict(OUTPUT_SCHEMA_VIOLATED, message, {"isError": False})
    if failure.is_internal:
        return _raised(trial, failure, honest)
    absent = [name for name in declared if name not in trial.arguments]
    if trial.kind == "minimal":
        refused = failure.blames_the_shape(absent)
    elif trial.kind == "boundary":
        refused = (
            ordinary is None and trial.path.rpartition(".")[2] in failure.text and failure.blames_a_bound
        )
    else:
        refused = trial.kind == "allowed" and ordinary is None and failure.blames_a_type
    if not refused:
        return None
    message = f"a call {trial.about} is refused as invalid: {quote_failure(failure)}"
    return Verdict(VALID_CALL_REFUSED, message, other_than(failure, honest))


NON_ASCII_BROKEN: Final = Rule(
    "non-ascii-broken",
    "error",
    "A call fails, or comes back garbled, only when its text is not ASCII",
    group="generate",
    why="Messages must be UTF-8 and hosts send it unescaped, so the tool fails for most of the world's "
    "names and languages.",
    fix="Read and write the streams, and any file, as UTF-8 whatever the locale, and count lengths in bytes "
    "only where bytes are meant.",
    source="https://github.com/MemPalace/mempalace/pull/1060",
)


def judge_non_ascii(trial: Trial, answer: Answer, twin: Answer) -> Verdict | None:
    """Judge the answer to non-ASCII text. `twin` is the proper answer to the same call in ASCII."""
    expect = expectation_of(twin)
    failure = None if answer.reply.silence else failure_in(answer.message)
    is_a_bug = failure and (failure.is_internal or _is_unexplained(failure, twin))
    if answer.reply.silence:
        how = f"on a call {trial.about} the server {answer.reply.silence}"
    elif failure and (is_a_bug or failure.blames_the_encoding):
        how, expect = f"a call {trial.about} fails: {quote_failure(failure)}", other_than(failure, expect)
    elif sent := _garbled(trial, answer):
        how = f"a call {trial.about} gets that text back garbled"
        expect = {"error": {"message": {"contains": sent}}} if "error" in expect else expect
        expect = expect if "error" in expect else {**expect, "text": {"contains": sent}}
    else:
        return None
    return Verdict(NON_ASCII_BROKEN, f"{how}; the same call in ASCII does not", expect)


FAILURE_AS_SUCCESS: Final = Rule(
    "failure-as-success",
    "warning",
    "A result reports a failure in words, without isError",
    group="generate",
    why="Hosts show the call as a success, their guards against loops and their retries never start, and "
    "programs read the message as data.",
    fix="Set `isError: true`, or let the exception reach the SDK.",
    source="https://github.com/obra/superpowers-chrome/issues/44",
)
OBJECT_UNSERIALISED: Final = Rule(
    "object-unserialised",
    "warning",
    "The text of a result is a placeholder such as `[object Object]` or `<coroutine object …>`",
    group="generate",
    why="The call succeeds, and the model gets nothing of its result.",
    fix="Await the value, and serialise it as JSON.",
    source="https://github.com/databricks-solutions/ai-dev-kit/pull/531",
)


def judge_tool_honesty(trial: Trial, answer: Answer) -> Iterator[Verdict]:
    """Check that a success is one, and that its text is more than a placeholder, whatever was sent."""
    name, failure = answer.subject["tool"], failure_in(answer.message)
    asked_for = re.match(_JUDGING_TOOL, name) or "error" in (
        text.lower() for _, text in strings(trial.arguments)
    )
    if answer.rests_on_nothing:
        return
    if failure and is_disguised_failure(answer.message) and not asked_for:
        message = f"a call {trial.about} succeeds, but says that it failed: {quote_failure(failure)}"
        yield Verdict(FAILURE_AS_SUCCESS, message, {"isError": True})
    elif trial.kind != "invalid":
        yield from judge_text(answer)


def judge_text(answer: Answer) -> Iterator[Verdict]:
    """Check that the text of a tool, prompt or resource is no placeholder like `[object Object]`."""
    text = text_of(answer.reply.result or {}).strip()
    if match := re.fullmatch(rf"(?:[\w ]{{1,40}}: )?(?:({_PLACEHOLDER}),?)+", text):
        expect = {**expectation_of(answer), "text": {"not": {"contains": match[1].partition("0x")[0]}}}
        yield Verdict(
            OBJECT_UNSERIALISED, f"the result's text is {quote_failure(ReportedFailure(text))}", expect
        )


def expectation_against(warning: Finding, answer: Answer) -> dict[str, Any] | None:
    """What a case must expect in order to fail for as long as the warning holds."""
    result = answer.reply.result or {}
    if warning.rule == TEXT_FALLBACK_MISSING.id:
        return {"content": {"not": []}}
    if warning.rule == STACK_TRACE_LEAKED.id and (trace := stack_trace(text_of(result))):
        return {"text": {"not": {"contains": trace.text}}}
    if warning.rule == INTEGER_ROUNDED.id:
        pointer, value = next(rounded_integers(result["structuredContent"]))
        return {"structuredContent": {"not": matcher_at(pointer, value)}}
    if warning.rule in (HOST_TEXT_EMPTY.id, HOST_IMAGE_REFUSED.id):
        block = next(
            candidate
            for path, candidate in blocks_of(result)
            if any(found.rule == warning.rule for found in refused_by_models(path, candidate))
        )
        key = "content" if "content" in result else "messages"
        inside: Sequence[str | int] = (0,) if key == "content" else (0, "content")
        return {key: {"not": matcher_at(inside, matcher)}} if (matcher := fault_matcher(block)) else None
    return None


def matcher_at(pointer: Sequence[str | int], value: Any) -> Any:
    """A matcher for what has the value at that place, in whichever element of a list."""
    for part in reversed(pointer):
        value = {"contains": [value]} if isinstance(part, int) else {part: value}
    return value


def expectation_of(answer: Answer) -> dict[str, Any]:
    """The plainest expectation that the answer meets."""
    if answer.reply.error is not None:
        return {"error": {"code": answer.reply.code}}
    return {"isError": bool((answer.reply.result or {}).get("isError"))}


HANDLER_RAISED: Final = Rule(
    "handler-raised",
    "warning",
    "A generated call ends in an internal error",
    group="generate",
    why="The handler met input that it was not written for, and the model gets nothing that it can act on.",
    fix="Handle the input, or refuse it with `isError: true` and a sentence that says what is wrong.",
    source=f"{SPEC}/server/tools#error-handling",
)


def judge_raised(what: str, answer: Answer, *, by_wording: bool = False) -> Iterator[Verdict]:
    """Check an answer for an internal error. With `by_wording` the code -32603 alone proves nothing."""
    failure = failure_in(answer.message)
    if (
        failure
        and not answer.rests_on_nothing
        and (failure.names_a_bug if by_wording else failure.is_internal)
    ):
        message = f"{what} ends in an internal error: {quote_failure(failure)}"
        yield Verdict(HANDLER_RAISED, message, {"isError": False})


def _raised(trial: Trial, failure: ReportedFailure, honest: Mapping[str, Any]) -> Verdict:
    message = f"a call {trial.about} ends in an internal error: {quote_failure(failure)}"
    return Verdict(HANDLER_RAISED, message, other_than(failure, honest))


def other_than(failure: ReportedFailure, expect: Mapping[str, Any]) -> dict[str, Any]:
    """The expectation, made to fail on this failure even where both have the same outcome."""
    if "error" in expect:
        return dict(expect) if failure.code != expect["error"]["code"] else {"isError": True}
    if failure.code is not None or not failure.text:
        return dict(expect)
    piece = max(unmasked_parts(failure.text), key=len)[:_QUOTED]
    # Whole where it can be: an SDK may start its honest errors with the very words of its internal one.
    return {**expect, "text": {"not": piece if piece == failure.text else {"contains": piece}}}


def _is_unexplained(failure: ReportedFailure, twin: Answer) -> bool:
    return not failure.gives_a_reason and failure_in(twin.message) is None


def _garbled(trial: Trial, answer: Answer) -> str | None:
    """The text that was sent, if the answer holds it as another encoding reads it."""
    sent = next(text for place, text in strings(trial.arguments) if place and text[-1:] > "\x7f")
    said = "\n".join(text for _, text in strings(answer.message))
    readings = {
        sent.encode().decode(page, errors)
        for page in _CODE_PAGES
        for errors in ("replace", "surrogateescape")
    }
    readings |= {sent.encode(page, "replace").decode(page) for page in _CODE_PAGES}
    found = any(reading in said for reading in readings if len(reading) >= _TELLING and reading != sent)
    return sent if found and sent not in said else None


def quote_failure(failure: ReportedFailure) -> str:
    text = " ".join(mask(failure.text).split())
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"
