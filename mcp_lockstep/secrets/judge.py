"""Deciding which values are secret, from their names and places.

Reports, recordings, saved cases and `init` all ask here. tests/secret_vectors.yml holds the expected results.

A `setting` is a variable, header or argument of a server. There a bare `KEY` or `TOKEN` is a secret, while in
a tool's data it is as often a dictionary's key or a word of a text.
"""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, Literal

SCHEME: Final = re.compile(r"(?i)(?:(?:bearer|basic|token|apikey|bot) +(?=\S))?")
"""What may stand before the secret in a header."""

# The patterns for names see them in snake case.
_OWNERS: Final = (
    "api|access|account|private|secret|auth|licen[cs]e|signing|(?:en|de)cryption|master|session|app|client"
    "|service|admin|deploy|ssh|gpg|hmac|aes|jwt|shared|subscription|consumer|webhook|recovery|refresh|bearer"
    "|stripe|openai|anthropic|aws|github|slack|sendgrid"
)
_SURE: Final = re.compile(
    r"(?:passw(?:or)?d|pass_?(?:phrase|code)|secret|credential|authorization|cookie|mnemonic|seed_phrase"
    r"|card_number|security_answer|(?:recovery|backup|mfa|2fa|otp|security)_code"
    rf"|(?:{_OWNERS})_?(?:key|token))s?$"
    r"|(?:^|_)(?:pwd|pw|pat|t?otp|jwt|bearer|creds|psk|(?:db|ssh|smtp|mail|user|admin|root|store|key)?pass)$"
    r"|_pass$"
)
_DIGITS: Final = re.compile(r"(?:^|_)(?:pin|pin_?code|cv[vc])$")
_LIKELY: Final = re.compile(r"_key$|token$|(?:^|_)auth$")
_IN_SETTINGS: Final = re.compile(r"(?:^|_)(?:key|sig|signature)$")
_POSSIBLE: Final = re.compile(r"secret|passw|credential|(?:^|_)(?:(?:key|token)s?|auth|sig|signature)(?:_|$)")
_HARMLESS: Final = re.compile(
    r"(?:public|publishable|pub)_?(?:\w+_)?keys?$"
    r"|(?:^|_)(?:sort|primary|foreign|partition|range|hash|row|unique|project|issue|cache|order|group|object"
    r"|s3|idempotency|routing|translation|parent|lookup|hot|short)_?keys?$"
    r"|(?:^|_)(?:page|next|prev|previous|continuation|pagination|cursor|progress|sync|resume|stop|start|end"
    r"|first|last|max|min|per|eos|bos|pad|unk|design|from|to)_?tokens?$"
    r"|(?:^|_)(?:boarding|first|second|single|multi|render|compiler|day|season|high|low|band|must|all|tests?"
    r"|checks?|did)_pass$"
)
# TOKEN_URL and `{secret: {name: …}}` say something about a secret, not what it is.
_DESCRIPTION: Final = re.compile(
    r"(?:^|_)(?:id|arn|url|uri|endpoint|file|path|dir|name|title|label|description|type|kind|format|mode"
    r"|method|scheme|provider|algorithm|header|prefix|host|domain|port|user|username|login|email|issuer"
    r"|audience|scope|sha|version|region|env|length|count|status|state|policy|required|error|message|at"
    r"|created|updated|expires|expiry|in|ttl|tag|ref|pattern|site)s?$"
)
# The words after a name that leave it what it is: `password_hash`, `API_KEY_2`, `token_for_ci`.
_QUALIFIERS: Final = re.compile(
    r"(?:_(?:value|hash|b64|base64|base|hex|pem|json|plain|text|string|raw|data|list|confirm|confirmation"
    r"|again|old|new|prod|production|staging|dev|test|live|(?:for|of)_\w+))*_?\d*$"
)

_NO_SECRET: Final = re.compile(
    r"(?i:true|false|null|nil|none|undefined|yes|no|on|off|basic|bearer|oauth2?|str|string|required|optional"
    r"|password|secret|token|\W*(?:redacted|hidden|masked)[\w-]*\W*|x{3,})|[*•.]+"
    r"|(?:\$|\{\$\})\{[^{}]*\}+|\$[A-Z_]+|%[A-Z_]+%|\{+ ?[A-Za-z_][\w.]* ?\}+|<[A-Za-z _-]+>"
)
_PATH: Final = re.compile(
    r"(?![A-Za-z0-9+/]{32,}=*$)(?:~|\.{1,2}|\$?\{\w+\}|/[\w .@-]+)(?:/[\w .@-]+)+/?|[A-Za-z]:\\.*"
    r"|[\w./-]+\.(?:json|ya?ml|pem|key|p12|txt)"
)
_WORD: Final = r"(?:[A-Za-z]{1,4}\d{1,2}|[A-Z]?[a-z]{1,14}(?:[A-Z][a-z]{2,14}){0,3}|[A-Z]{1,12}|\d{1,6})"
_WORDS: Final = re.compile(rf"{_WORD}(?:[ _.,:/#@+-]{{1,2}}{_WORD}){{0,7}}")
_RANDOM: Final = re.compile(r"(?=[A-Za-z]{0,40}[0-9])(?=[0-9]{0,40}[A-Za-z])[A-Za-z0-9]{12}")

# Each finds a `name` in a text. Its value begins where the match ends.
_NAMES: Final = (
    r"""(?<![\w.-])(?P<name>[\w.-]{2,60})(?:\\*["']|\*\*|`)?\]?"""
    r"""[ \t]*(?:=>|:=|=(?!=)|:(?!//))(?:\*\*)?[ \t]*""",
    r"""(?<![\w-])--?(?P<name>[A-Za-z][\w-]{1,60})(?:[ \t]+|\\*["'], ?)(?![-<|>&])""",
    r"<(?P<name>[\w:.-]{2,60})(?: [^<>]{0,200})?>(?=[^<>\n]+</)",
    r"""(?i)\b(?:name|key)\\*["']?[ \t]*[:=][ \t]*\\*["']?(?P<name>[\w.-]{2,60})\\*["']?[\s,]{1,40}"""
    r"""\\*["']?value\\*["']?[ \t]*[:=][ \t]*""",
    r"""(?i)\b(?P<name>password|passphrase|secret|token|api key|pin) (?:is:? (?=\S*[^a-z\s.,;)])|(?=['"]))""",
    r"(?m)(?:\blogin\s+\S+\s+|^[ \t]*)(?P<name>password)[ \t]+(?=\S+(?:\s*$|\s+(?:machine|login)\b))",
)
# Each finds a password by its place alone.
_PLACES: Final = (
    r"""://[^\s:/@]*:(?!\d+[/?#,])([^\s"'<>]{1,256}?)@(?![^\s/@,"']*@)""",
    r"^(?!mailto:|npm:|jsr:|jdbc:)[\w.-]+:(?!//)(\S{1,256})@(?!sha256:|latest|next)[A-Za-z(/]\S*$",
    r"""\b\w+:([^\s"']{1,256}?)@(?:tcp|unix)\(""",
    r"jdbc:oracle:\w+:\w+/(\S+)@",
    r"(?i)^(?:bearer|basic|token) +(?![a-z]+$)(\S+)$",
    r"""(?<!\S)(?:-u|--user|--proxy-user)[ =]["']?(?![\d$])[^\s:"']+:([^\s"']+)""",
    r"""\b(?:mysql\w*|mariadb)\b[^\n|;]{0,200}? -p["']?([^\s"']+)""",
    r"""\b(?:sshpass|mongo\w*|login)\b[^\n|;]{0,200}? -p ["']?([^\s"']+)""",
    r"""\bredis-cli\b[^\n|;]{0,200}? -a ["']?([^\s"']+)""",
    r"(?i)\bidentified (?:with \w+ )?by '([^']+)'",
    r"(?m)^[\w.*-]+:(?:\d{4,5}|\*):[\w*-]+:[\w*-]+:(\S+)$",
    r"""(?i)\bcookie: ?([\w.-]+=[^\n"'\\]+)""",
)
_QUOTED: Final = re.compile(r"""\\+"(.+?)\\+"|"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|`([^`\n]+)`""")
_BRACED: Final = re.compile(r"(?<==)\{([^{}\n]+)\}(?=;|$)")
_BARE: Final = re.compile(
    r"""(?i:bearer |basic |token )?(?!["'\[{]|\\+["'])"""
    r"""((?:(?![;&,](?:[\w .-]{1,40}=|\s|$|["'])|\\{1,4}[nrt"]|["'`](?!\w)|</)\S){1,4000})"""
)
_LISTED: Final = re.compile(r"\[([^\[\]{}]{1,4000})\]")
_FIELD_START: Final = re.compile(r"(?:^|[;\n])[ \t-]*\Z")
_MORE_WORDS: Final = re.compile(r"""(?: (?![\w.-]+=|[#-])[^\s;"']+){1,30}(?=;|\r?\n|$)""")
_PROSE: Final = re.compile(r"(?i)\b(?:the|a|an|is|are|was|be|to|of|for|or|not|must|your|too|at|if|in)\b")
_CODE: Final = re.compile(r"[A-Za-z_][A-Za-z_.]*[(\[]|(?:self|this|os|process|env|config|args|req)\.")
_BLOCK: Final = re.compile(r"(?m)^([ \t]*)([\w.-]+):[ \t]*\r?\n((?:\1(?:[ \t]|- ).*\n?)+)")
_BLOCK_LINE: Final = re.compile(r"(?m)^[ \t-]*(?:([\w.-]+): +)?[\"']?(\S.*?)[\"']?(?: {1,8}#.*)?\r?$")
_JSON_START: Final = re.compile(r'\{\s*"|\[\s*["\[{]')
_PAIR_NAME: Final = re.compile(r"(?i)(?:\w*(?:name|key)|field|header|variable|label|id|type)")
_PAIR_VALUE: Final = re.compile(r"(?i)\w*values?|val|content|default")
_MOST_BROKEN_JSON: Final = 50
_LONGEST_SEARCHED_INSIDE: Final = 200

_Suspicion = Literal["sure", "digits", "likely", "possible", "none"]


def names_a_secret(name: str) -> bool:
    """Whether a server's variable, header or flag of this name holds one."""
    return _suspicion(name, True) in ("sure", "digits")


def describes_something(name: str) -> bool:
    """Whether the name says that even a random value is no secret, as TENANT_ID and SORT_KEY do."""
    return bool(_DESCRIPTION.search(_snake_case(name)) or _HARMLESS.search(_snake_case(name)))


def is_path(value: str) -> bool:
    return bool(_PATH.fullmatch(value))


def looks_like_a_key(value: str) -> bool:
    """Whether a value has a long run of mixed letters and digits, unlike a region, a host or a sentence."""
    return bool(_RANDOM.search(value)) and not re.search(r"\s|://|@sha256:", value) and not is_path(value)


def reads_as_words(value: str) -> bool:
    """Whether a value is made of words, such as `created_at`, `PROJ-12` or `application/json`."""
    return bool(_WORDS.fullmatch(value)) or not value.isascii()


def secrets_in(value: Any, name: str = "", *, setting: bool = False) -> set[str]:
    """The secrets in a JSON value or a text, as they are spelt there. `name` is the one it stands under."""
    found: set[str] = set()
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, Mapping):
            pending += _members(value, name)
        elif isinstance(value, list | tuple):
            pending += _items(value, name)
        elif isinstance(value, str):
            text = value.strip()
            pending += ((name, part) for part in _embedded_json(text))
            named = [(name, _without_scheme(text)), *_named_in_text(text)]
            found.update(part for label, part in named if _is_secret(label, part, setting))
        elif type(value) is int and _is_secret(name, str(value), setting):
            found.add(str(value))
    return found


def named_arguments(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each word of a command as a value, with the name it stands under: `--key V`, `--key=V`, `KEY=V`."""
    for before, word in zip(["", *words], words, strict=False):
        is_named = before.startswith("-") and "=" not in before and not word.startswith("--")
        match = re.fullmatch(r"([\w-]+)(?:=|: )([^;]*)|(--[\w-]+)=(.*)", word)
        if match and not (is_named and names_a_secret(before)):
            yield match[1] or match[3], match[2] or match[4] or ""
        else:
            yield before if is_named and not re.fullmatch(r"-[A-Za-z]", word) else "", word


def _snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name[-80:])
    return "_".join(re.findall(r"[a-z0-9]+", spaced.lower()))


@lru_cache(maxsize=4096)
def _suspicion(name: str, setting: bool) -> _Suspicion:
    words = _QUALIFIERS.sub("", _snake_case(name), count=1)
    if _HARMLESS.search(words) or _DESCRIPTION.search(words):
        return "none"
    if _DIGITS.search(words):
        return "digits"
    if _SURE.search(words) or (setting and (_LIKELY.search(words) or _IN_SETTINGS.search(words))):
        return "sure"
    return "likely" if _LIKELY.search(words) else "possible" if _POSSIBLE.search(words) else "none"


def _is_secret(name: str, value: str, setting: bool) -> bool:
    suspicion = _suspicion(name, setting)
    if suspicion == "none" or len(value) < 3 or _NO_SECRET.fullmatch(value) or is_path(value):
        return False
    if suspicion == "sure":
        return value != name and not (len(value) == 3 and value.isdecimal())
    if suspicion == "digits":
        return value.isdecimal() or setting
    if suspicion == "likely":
        is_long_token = name.lower().endswith("token") and len(value) >= 8 and " " not in value
        return is_long_token or (len(value) >= 6 and not reads_as_words(value) and " " not in value)
    return looks_like_a_key(value)


def _without_scheme(value: str) -> str:
    return SCHEME.sub("", value, count=1)


def _inner_name(outer: str, key: str) -> str:
    """The name to judge a member under. What a secret holds is secret too, but for what describes it."""
    if _suspicion(outer, False) == "none" or _suspicion(key, False) == "sure" or describes_something(key):
        return key
    return outer if _suspicion(outer, False) == "sure" or _suspicion(key, False) == "none" else key


def _members(members: Mapping[str, Any], outer: str) -> Iterator[tuple[str, Any]]:
    """Each member with the name to judge it under. A sibling may give it: `{name: PASSWORD, value: …}`."""
    labels = [
        key if member is True else "secret" if member == "SecureString" else member
        for key, member in members.items()
        if (isinstance(member, str) and _PAIR_NAME.fullmatch(key)) or member is True
    ]
    label = next((label for label in labels if names_a_secret(label) or label == "sensitive"), "")
    columns = next((members[key] for key in ("columns", "headers", "fields") if key in members), None)
    for key, member in members.items():
        if label and _PAIR_VALUE.fullmatch(key):
            yield label.replace("sensitive", "secret"), member
        elif label and _PAIR_NAME.fullmatch(key):
            yield "", member
        else:
            yield _inner_name(outer, key), member
        if isinstance(columns, list) and isinstance(member, list) and member is not columns:
            yield from _cells([columns, *member])


def _items(items: Sequence[Any], outer: str) -> Iterator[tuple[str, Any]]:
    """Each item with the name to judge it under. A list may be a command, a name and value, or a table."""
    yield from ((outer, item) for item in items)
    if all(isinstance(item, str) for item in items):
        if any(item.startswith("-") for item in items):
            yield from named_arguments(items)
            yield "", " ".join(item for item in items if not re.search(r"\s", item))
        elif len(items) == 2 and not reads_as_words(items[1]):
            yield items[0], items[1]
    elif all(isinstance(item, list) for item in items):
        yield from _cells(items)


def _cells(rows: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """The cells of a table below a heading that names a secret."""
    names = [column.get("name") if isinstance(column, Mapping) else column for column in rows[0]]
    for index, name in enumerate(names):
        if isinstance(name, str) and reads_as_words(name) and _suspicion(name, False) != "none":
            yield from ((name, row[index]) for row in rows[1:] if isinstance(row, list) and row[index:])


def _embedded_json(text: str) -> Iterator[Any]:
    position = failures = 0
    while failures < _MOST_BROKEN_JSON and (start := _JSON_START.search(text, position)):
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.start())
            yield value
        except (ValueError, RecursionError):
            position, failures = start.start() + 1, failures + 1


def _named_in_text(text: str) -> Iterator[tuple[str, str]]:
    """Values that may be secret, each with the name that it is judged under."""
    for pattern in _NAMES:
        taken = 0  # Where the last long secret ends. To read each name inside it would take too long.
        for match in re.finditer(pattern, text):
            if match.start() >= taken and _suspicion(match["name"], True) != "none":
                for value in _values_after(match):
                    yield match["name"], _without_scheme(value)
                    if len(value) > _LONGEST_SEARCHED_INSIDE and _is_secret(match["name"], value, False):
                        taken = match.end() + len(value)
    for pattern in _PLACES:
        yield from (("password", password) for password in re.findall(pattern, text))
    yield from (("token", user) for user in re.findall(r"https?://([^\s:/@]{8,})@", text))
    for _, name, block in _BLOCK.findall(text):
        for key, value in _BLOCK_LINE.findall(block):
            if not value.endswith(":"):
                yield _inner_name(name, key) if key else name, value
    yield from _table_cells(text)


def _values_after(name: re.Match[str]) -> Iterator[str]:
    text, start = name.string, name.end()
    before = text[max(name.start() - 20, 0) : name.start()]
    if quoted := _QUOTED.match(text, start) or _BRACED.match(text, start):
        yield quoted[quoted.lastindex or 0]
    elif listed := _LISTED.match(text, start):
        yield from (item.strip("\\\"' \r\n\t") for item in listed[1].split(","))
    elif (bare := _BARE.match(text, start)) and not _CODE.match(word := bare[1]):
        if before.endswith(("?", "&", "#")):
            yield re.split("[&#]", word)[0]
        elif word != bare[0] or not (word.isalpha() and re.match(r" \w", text[bare.end() : bare.end() + 2])):
            yield word if word.startswith("$") else word.rstrip(".,:)]}")
        else:  # More words follow: a passphrase, a command, or a sentence such as `password: too short`.
            more = _MORE_WORDS.match(text, bare.end())
            if more and _FIELD_START.search(before) and not _PROSE.search(word + more[0]):
                yield word + more[0]
            if ":" not in name[0] and not (more and before.endswith(";")) and not _PROSE.match(word):
                yield word


def _table_cells(text: str) -> Iterator[tuple[str, str]]:
    """Each cell with its heading, in CSV and in the tables of Markdown and of database shells."""
    heading: list[str] = []
    separator = ","
    for line in text.splitlines():
        separator = max("|\t,;", key=line.count) if not heading else separator
        cells = [
            cell.strip() for cell in next(csv.reader([line[:4000].replace("\0", "")], delimiter=separator))
        ]
        if heading and len(cells) == len(heading):
            yield from (pair for pair in zip(heading, cells, strict=True) if pair[1].strip("-:+"))
        elif line.strip("-+| "):
            is_heading = len(cells) > 1 and all(re.fullmatch(r"[\w-]*(?: \w+)?", cell) for cell in cells)
            heading = cells if is_heading and any(map(names_a_secret, cells)) else []
