"""Turning the values of one recorded step into matchers and placeholders that hold on the next run."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases import volatile
from mcp_lockstep.cases.playback import PLACEHOLDER
from mcp_lockstep.cases.portable_regex import compile_pattern, escape
from mcp_lockstep.cases.volatile import parsed_json
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.validate import likely_meant
from mcp_lockstep.record.origins import Origin, OriginKind, SpanFinder, TextSpan
from mcp_lockstep.record.saving import holds_secret

LONGEST_TEXT: Final = 50_000
MOST_VALUES: Final = 10_000
_LONGEST_BLOB: Final = 1000
_LONGEST_SEARCHED: Final = 1 << 20
_KEPT_AT_EACH_END: Final = 200
_DEEPEST: Final = 50
_LARGEST_COUNTED: Final = 999
_PARTLY_CHECKED: Final = "Only a part of this large answer is checked."
_REPLACED: Final = (
    "The secret in `{name}` was replaced. To send a real one, write ${{NAME}} and list it in `variables`."
)


@dataclass(frozen=True)
class _Piece:
    text: str | None
    """The piece as text with placeholders. None where only a regex can match it."""
    regex: str


class MatcherBuilder:
    """Builds one step's values. Call `sent` before `seen`: a value that the host chose is not volatile."""

    def __init__(self, step: int, splitter: SpanFinder) -> None:
        self._step, self._splitter, self._origins = step, splitter, splitter.origins
        self.captures: dict[str, Any] = {}
        """The captures that later steps need from this step."""
        self.offered: dict[str, Origin] = {}
        """The other values that a later step could capture from this step."""
        self.values: dict[str, Any] = {"scratch": str(splitter.scratch.path)}
        """What each placeholder stood for."""
        self.stand_ins: dict[str, str] = {}
        """The secret that each stand-in replaced."""
        self.notes: set[str] = set()
        self._budget = MOST_VALUES

    def sent(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Mapping):
            return {self._sent_text(key, ""): self.sent(child, key) for key, child in value.items()}
        if isinstance(value, list):
            return [self.sent(item, name) for item in value]
        if isinstance(value, str):
            return self._sent_text(value, name)
        if type(value) not in (int, float):
            return value
        text, origin = json.dumps(value), self._origins.of(json.dumps(value))
        if origin and self._is_reused(text, origin, name) and (origin.is_number or origin.kind != "plain"):
            return self._placeholder(text, origin, as_number=True)
        if text in self._splitter.judged.values:
            self.notes.add(_REPLACED.format(name=name))
            return int("1" * len(text))
        if abs(value) > _LARGEST_COUNTED:
            self._origins.note(text, Origin(self._step, "sent"))
        return value

    def seen(self, value: Any, at: Pointer, *, capturable: bool = True) -> Any:
        """The matcher for a value of the answer. `at` is its place there."""
        name = _name_at(at)
        self._budget -= 1
        if isinstance(value, dict | list) and (self._budget < 0 or len(at) > _DEEPEST):
            self.notes.add(_PARTLY_CHECKED)
            return {"length": len(value)} if isinstance(value, list) else {}
        if isinstance(value, dict):
            return self._object(value, at, capturable) if value else {"exact": {}}
        if isinstance(value, list):
            if len(value) > MOST_VALUES:
                self.notes.add(_PARTLY_CHECKED)
                return {
                    "length": len(value),
                    "contains": [self.seen(value[0], [*at, 0], capturable=capturable)],
                }
            return [self.seen(item, [*at, index], capturable=capturable) for index, item in enumerate(value)]
        if isinstance(value, str):
            if (parsed := parsed_json(value)) is not None:
                return {"json": self.seen(parsed, [*at, "json"], capturable=capturable)}
            if name in ("data", "blob") and (matcher := self._blob(value)):
                return matcher
            return self._text(value, name, at if capturable else None)
        return self._number(value, name, at if capturable else None) if type(value) in (int, float) else value

    def _sent_text(self, text: str, name: str) -> str:
        self._avoid_braces(text)
        if self._splitter.scratch.is_elsewhere(text):
            self.notes.add(f"`{name}` is a path outside {{scratch}}, which another machine may lack.")
        pieces, done = [], 0
        for span in self._splitter.spans(text, name):
            value = text[span.start : span.end]
            origin = self._origins.of(value)
            label = name if value == text else span.label
            pieces.append(text[done : span.start])
            done = span.end
            if span.kind == "scratch":
                pieces.append("{scratch}")
            elif origin and self._is_reused(value, origin, label, in_path=text[: span.start].endswith("/")):
                if value == text and origin.is_number:  # A placeholder alone would send a number.
                    pieces.append(value)
                else:
                    pieces.append(self._placeholder(value, origin))
            elif span.kind == "secret":
                pieces.append(self._in_place_of(value, name))
            else:
                pieces.append(value)
                if not (value.isdecimal() and len(value) < 4):
                    self._origins.note(value, Origin(self._step, "sent"))
        return "".join([*pieces, text[done:]])

    def _in_place_of(self, secret: str, name: str) -> str:
        """What a case sends for a secret: the variable that holds it, or else a stand-in."""
        secrets.hide(secret)
        if variable := secrets.variable_holding(secret):
            self._origins.keep_clear_of(variable)
            self.values[f"${variable}"] = secret
            return f"${{{variable}}}"
        self.notes.add(_REPLACED.format(name=name))
        stand_in = self._origins.stand_in(secret, secrets.STAND_IN)
        self.stand_ins[stand_in] = secret
        return stand_in

    def _is_reused(self, value: str, origin: Origin, label: str, *, in_path: bool = False) -> bool:
        """Whether a call sends the value because an earlier answer held it, and not by chance."""
        if origin.step >= self._step or origin.kind in ("sent", "secret"):
            return False
        is_short = len(value) < 4 and value.isdecimal()
        if origin.kind == "plain":
            return volatile.names_an_id(label) and not is_short
        if origin.kind == "reading":
            return len(value) >= 10
        is_named = volatile.may_name_an_id(label) or in_path
        return is_named or not (is_short or (origin.kind == "id" and not volatile.names_an_id(origin.label)))

    def _placeholder(self, value: str, origin: Origin, *, as_number: bool = False) -> Any:
        if as_number and not origin.is_number:
            origin = self._origins.as_number(value, origin)
        name = self._origins.capture(value, origin)
        self.values[name] = json.loads(value) if origin.is_number else value
        return f"{{{name}}}"

    def _object(self, value: dict[str, Any], at: Pointer, capturable: bool) -> dict[str, Any]:
        matchers = {}
        for key, child in value.items():
            # A key that is volatile cannot be matched, unless it was captured.
            spelt = (
                key
                if re.fullmatch("[A-Za-z][a-z_]*", key)
                and not holds_secret(key)
                and key not in self._splitter.judged.values
                else self._text(key, "", None)
            )
            if isinstance(spelt, str):
                reachable = capturable and spelt == key and bool(re.fullmatch(r"[^.\[\]]+", key))
                matchers[spelt] = self.seen(child, [*at, key], capturable=reachable)
        return matchers

    def _number(self, number: float, name: str, at: Pointer | None) -> Any:
        text = json.dumps(number)
        is_large = isinstance(number, int) and abs(number) > _LARGEST_COUNTED
        kind: OriginKind = "id" if volatile.may_name_an_id(name) else "plain"
        if volatile.is_reading(number, name, self._splitter.clock):
            kind = "reading"
        elif (is_large and volatile.names_an_id(name)) or text in self._splitter.judged.values:
            kind = "random"
        if kind == "plain" and not is_large:
            return number
        piece = self._piece(text, Origin(self._step, kind, self._label(name), True), at, r"\d+")
        if at is not None and (capture := self._capture_name(text)):
            self.captures[capture] = spell(at)
        if piece.text == text:
            return number
        is_number = piece.text and type(self.values.get(piece.text[1:-1])) in (int, float)
        return piece.text if is_number else {"is": "number"}

    def _text(self, text: str, name: str, at: Pointer | None) -> Any:
        searched = text[:_LONGEST_SEARCHED]
        self._avoid_braces(searched)
        pieces, done = [], 0
        varied = 0  # Where the last piece that is not literal ends.
        for span in self._splitter.spans(searched, name):
            value = text[span.start : span.end]
            piece = self._span_piece(text, span, at)
            if piece.text == value:
                continue
            if at is not None and (capture := self._capture_name(value)):
                self.captures[capture] = self._capture(text, span, at, varied)
            pieces += [*_literal(text[done : span.start]), piece]
            done = varied = span.end
        pieces += _literal(searched[done:])
        if len(text) > LONGEST_TEXT:
            return self._abridged(text, pieces)
        if all(piece.text is not None for piece in pieces):
            spelt = "".join(piece.text or "" for piece in pieces)
            # A placeholder alone would stand for a number, if that is what was captured.
            if not (PLACEHOLDER.fullmatch(spelt) and type(self.values.get(spelt[1:-1], "")) is not str):
                return spelt
        return {"regex": f"^{''.join(piece.regex for piece in pieces)}$"}

    def _span_piece(self, text: str, span: TextSpan, at: Pointer | None) -> _Piece:
        value = text[span.start : span.end]
        if span.kind == "scratch":  # In a URI, the server may escape the path.
            in_uri = text.endswith("://", 0, span.start) or value != self.values["scratch"]
            return _Piece(None, ".+") if in_uri else _Piece("{scratch}", "{scratch}")
        if span.kind == "secret" and secrets.variable_holding(value):
            return _Piece(None, span.regex)
        kind: OriginKind = "random" if span.kind == "secret" else span.kind
        found = Origin(self._step, kind, self._label(span.label))
        piece = self._piece(value, found, at, span.regex)
        return _Piece(None, span.regex) if span.kind == "secret" and piece.text == value else piece

    def _piece(self, value: str, found: Origin, at: Pointer | None, regex: str) -> _Piece:
        """How to match a value, given where it was first seen. `found` is its origin if it is new."""
        literal, loose = _Piece(value, escape(value)), _Piece(None, regex)
        origin = self._origins.of(value) or self.offered.get(value)
        if origin is None or origin.step > self._step:
            is_count = found.kind in ("plain", "reading") and len(value) < 4 and value[:1].isdecimal()
            if at is not None and not is_count:
                self.offered[value] = found
            return loose if found.kind in ("random", "reading") else literal
        if origin.kind == "secret":
            self.stand_ins[origin.label] = value
            return _Piece(origin.label, origin.label)
        if origin.kind == "sent":  # Today's date may be both an argument and a reading of the clock.
            return loose if found.kind == "reading" and len(value) <= 10 else literal
        if found.kind == "reading" or origin.kind == "reading":
            return loose if found.kind == "reading" or len(value) >= 10 else literal
        if found.kind == "plain" and len(value) < 4 and value.isdecimal():
            return literal
        if origin.step == self._step:
            return loose if origin.name or "random" in (origin.kind, found.kind) else literal
        if origin.name or origin.kind == "random":
            placeholder = self._placeholder(value, origin)
            return _Piece(placeholder, placeholder)
        return loose if found.kind == "random" else literal

    def _label(self, name: str) -> str:
        """The label for a field. A bare `id` takes the tool's noun, as in `note_id`."""
        if volatile.words_of(name) != ("id",):
            return name
        return f"{self._splitter.nouns[-1].removesuffix('s')}_id" if self._splitter.nouns[1:] else name

    def _capture_name(self, value: str) -> str | None:
        origin = self._origins.of(value)
        wanted = origin and origin.step == self._step and origin.name not in self.captures
        return origin.name if origin and wanted else None

    def _capture(self, text: str, span: TextSpan, at: Pointer, literal_from: int) -> Any:
        value = text[span.start : span.end]
        origin = self._origins.of(value)
        as_number = {"type": "number"} if origin and origin.is_number else {}
        if value == text and not as_number:
            return spell(at)
        regex = _capture_regex(text, span, literal_from)
        return {**({} if list(at) == ["text"] else {"path": spell(at)}), "regex": regex, **as_number}

    def _blob(self, text: str) -> Any:
        """The matcher for base64 data, or None if the text is not base64."""
        try:
            content = base64.b64decode(text, validate=True).decode("latin-1")
        except ValueError:
            return None
        if len(text) < 16 or re.fullmatch("[0-9a-f]+", text):
            return None
        head = content[:LONGEST_TEXT]
        has_secret = holds_secret(head) or holds_secret(text[:LONGEST_TEXT])
        if has_secret or (
            head.isascii() and any(new for *_, new in volatile.readings(head, self._splitter.clock))
        ):
            return {"is": "string"}
        if len(text) <= _LONGEST_BLOB:
            return text
        # Many formats end in a checksum.
        return {"length": len(text), "regex": f"^{escape(text[:16])}.*{escape(text[-64:])}$"}

    def _abridged(self, text: str, pieces: list[_Piece]) -> dict[str, Any]:
        self.notes.add(_PARTLY_CHECKED)
        end = f"{_edge_regex(pieces[::-1], backwards=True)}$" if len(text) <= _LONGEST_SEARCHED else ""
        is_fixed = sum(len(piece.text or "") for piece in pieces) == min(len(text), _LONGEST_SEARCHED)
        return {
            **({"length": len(text)} if is_fixed else {}),
            "regex": rf"^{_edge_regex(pieces)}[\s\S]*{end}",
        }

    def _avoid_braces(self, text: str) -> None:
        for word in PLACEHOLDER.findall(text):
            self._origins.keep_clear_of(word)


def _name_at(at: Pointer) -> str:
    return next((part for part in reversed(at) if isinstance(part, str) and part != "json"), "")


def _literal(text: str) -> list[_Piece]:
    """Literal text as a piece. What looks like `{scratch}` can stand only in a regex, with escaped braces."""
    clashes = any(word == "scratch" or likely_meant(word, ["scratch"]) for word in PLACEHOLDER.findall(text))
    return [_Piece(None if clashes else text, escape(text))] if text else []


def _edge_regex(pieces: list[_Piece], *, backwards: bool = False) -> str:
    """A regex for the first few characters of the pieces."""
    regexes: list[str] = []
    for piece in pieces:
        if len(piece.regex) > _KEPT_AT_EACH_END:
            text = piece.text or ""
            regexes.append(escape(text[-_KEPT_AT_EACH_END:] if backwards else text[:_KEPT_AT_EACH_END]))
            break
        regexes.append(piece.regex)
        if sum(map(len, regexes)) > _KEPT_AT_EACH_END:
            break
    return "".join(regexes[::-1] if backwards else regexes)


def _capture_regex(text: str, span: TextSpan, literal_from: int) -> str:
    """A regex whose group is the span: by the words before it, or else by counting."""
    before = re.search(
        r"(?:[A-Za-z]+[^\w\n]{0,4}){0,2}[^\w\n]{0,4}\Z",
        text[max(literal_from, span.start - 30) : span.start],
    )
    context = escape(before[0] if before else "") if span.start else "^"
    after = text[span.end : span.end + 1]
    # These would run on past the value.
    ending = "" if span.regex not in (r"\S+", ".+") else escape(after) + (r"(?!\w)" if after else "$")
    regex = f"{context}({span.regex}{'?' if ending else ''}){ending}"
    starts = [match.start(1) for match in compile_pattern(regex).finditer(text)]
    if span.start not in starts:
        regex = f"({span.regex})"
        starts = [match.start(1) for match in compile_pattern(regex).finditer(text)]
    count = sum(start <= span.start for start in starts)
    return regex if count == 1 else rf"^(?:[\s\S]*?{regex}){{{count}}}"
