"""Answers to put before the official clients and the gate. None says what is right: the clients do."""

import json

ANSWERS = []
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
TEXT = {"type": "text", "text": "Done."}
DRAFT_07 = "http://json-schema.org/draft-07/schema#"


def answer(about, method, result, schema=None, *, stricter=None, eras=("legacy", "modern")):
    """`stricter` is why the gate fails an answer even where today's clients both take it."""
    name = f"a{len(ANSWERS)}"
    # JSON that Python cannot write stands between @ signs.
    text = json.dumps(result).replace('"@', "").replace('@"', "")
    entry = {"name": name, "about": about, "method": method, "result": text, "stricter": stricter}
    entry["eras"] = eras
    if method == "tools/call":
        entry["tool"] = {"name": name, "description": "Answers.", "inputSchema": {"type": "object"}}
        entry["tool"] |= {"outputSchema": {"type": "object", **schema}} if schema is not None else {}
    ANSWERS.append(entry)


def field(schema, value, root=()):
    """Clients apply a schema alike in both eras, so each of these is put before them in one."""
    more = {"eras": ["legacy" if len(ANSWERS) % 2 else "modern"]}
    result = {"content": [TEXT], "structuredContent": {"v": value}}
    about = f"{json.dumps(value)[:60]} under {json.dumps(schema)} {json.dumps(root) if root else ''}"
    answer(about, "tools/call", result, {"properties": {"v": schema}, **dict(root)}, **more)


def block(about, content, **more):
    answer(f"a tool's {about}", "tools/call", {"content": [content]}, **more)
    answer(f"a prompt's {about}", "prompts/get", {"messages": [{"role": "user", "content": content}]}, **more)


TIMES = [
    *(
        "2026-01-12T15:00:58" + end
        for end in ("Z", "z", "", ".123456Z", ",5Z", "+01:00", "+0100", "+01", "Z\n")
    ),
    *("2026-01-12 15:00:58Z", "2026-01-12t15:00:58Z", "2026-01-12T15:00Z", "2026-01-12", "20260112T150058Z"),
    *("2026-02-29T00:00:00Z", "2024-02-29T00:00:00Z", "0000-02-29T00:00:00Z", "2026-01-12T24:00:00Z"),
    *(
        "2016-12-31T23:59:60Z",
        "2016-12-31T12:00:60Z",
        "2017-01-01T00:59:60+01:00",
        "2026-01-12T15:00:58+24:00",
    ),
    *("", "yesterday", "\uff12026-01-12T15:00:58Z"),
]
URIS = [
    *("https://example.com/a?b=c#d", "https://example.com/a b", "https://example.com/é", "https://[::1]:80/"),
    *("https://example.com/?a[]=1", "https://example.com/%zz", "https://example.com/{id}", "https://a/#b#c"),
    *("file:///C:/a", "C:\\a", "/a/b", "a.txt", "", "urn:isbn:1", "mailto:a@example.com", "a:", "a:?b"),
    *("https://example.com:port/", "https://[1::2::3]/", 'https://a/"b"', "//example.com", "https://a|b"),
]
FORMATTED = {
    "date-time": TIMES,
    "iso-date-time": TIMES[:4],
    "date": ["2026-01-12", "2026-1-2", "2026-13-01", "2026-04-31", "2026-01-12T00:00:00Z", "1900-02-29"],
    "time": ["15:00:58Z", "15:00:58", "15:00Z", "15:00:58.5-08:00", "25:00:00Z"],
    "iso-time": ["15:00:58", "15:00"],
    "duration": ["P1D", "PT1H30M", "PT1.5S", "P", "PT", "P1W", "P1W2D", "-P1D", "P1Y2D", "PT1H5S", "1:30:00"],
    "uri": URIS,
    "uri-reference": URIS,
    "uri-template": ["a://{b}/{+c*}{?d,e:3}", "a://{b", "a://{b-c}", "a b", "a://{b.c}", "é"],
    "url": [
        "https://example.com/a",
        "http://localhost/",
        "http://10.0.0.1/",
        "http://192.0.2.1:80/",
        "a.txt",
    ],
    "email": [
        "a.b+c@example.com",
        "a@localhost",
        "é@example.com",
        "a..b@example.com",
        "",
        "A <a@example.com>",
    ],
    "hostname": ["example.com", "example.com.", "localhost", "a_b.example", "-a.example", "a" * 64, "a:80"],
    "ipv4": ["192.0.2.1", "192.0.2.01", "192.0.2", "192.0.2.256", "192.0.2.0/24"],
    "ipv6": ["2001:db8::1", "::ffff:192.0.2.1", "fe80::1%eth0", "[::1]", "1::2::3", "192.0.2.1"],
    "uuid": [
        *(start + "6F1C2A9E-0b7d-4c58-9a3e-5d2f8b7c4e10" for start in ("", "urn:uuid:", " ")),
        "6f1c2a9e0b7d4c589a3e5d2f8b7c4e10",
    ],
    "json-pointer": ["", "/a/~0", "a", "/~2"],
    "json-pointer-uri-fragment": ["#/a", "/a", "#/a b"],
    "relative-json-pointer": ["0/a", "1#", "/a", "01"],
    "byte": ["YQ==", "YQ", "", "a-_b", "YWJj\nYQ=="],
    "regex": ["^a+$", "(a", "a\\Z", "(?<b>a)", "[b"],
    "int32": [2**31 - 1, 2**31, -(2**31), 1.5, "text"],
    "int64": [2**40, 1.5, 1.0],
    **{name: ["a b", -1] for name in ("iri", "idn-email", "uint32", "path", "binary", "password", "double")},
}
for name, examples in FORMATTED.items():
    for example in examples:
        field({"format": name}, example)

MOMENT = {"type": "string", "format": "date-time"}
for value in (None, TIMES[0], TIMES[2]):
    field({"anyOf": [MOMENT, {"type": "null"}]}, value)
field({"anyOf": [MOMENT, {"type": "string"}]}, "soon")
field({"oneOf": [MOMENT, {"type": "string", "format": "date"}]}, "2026-01-12")
field({"items": {"$ref": "#/$defs/m"}}, [TIMES[0], TIMES[2]], {"$defs": {"m": MOMENT}})
field(MOMENT, TIMES[2], {"$schema": DRAFT_07})
field({"properties": {"format": {"const": "date"}}}, {"format": "date"})
for value in (0.07, 0.5, 19.99, 3):
    field({"multipleOf": 0.01}, value)
field({"multipleOf": 5}, 10)
field({"type": "integer"}, 1.0)
field({"type": "integer"}, 2**62 + 1)
field({"type": "number"}, "@NaN@")
field({"type": "number"}, "@1e999@")
field({"maxLength": 1}, "🙂")
for value in (None, "a"):
    field({"type": "string", "nullable": True}, value)
    field({"nullable": True, "anyOf": [{"type": "string"}]}, value)
field({"type": "null", "nullable": False}, None)
field({"type": "string", "id": "name"}, "a")
field({"enum": []}, "a")
field({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1)
field({"type": "string", "required": True}, "a")
field({"items": [{"type": "string"}]}, ["a"])
field({"items": [{"type": "string"}]}, ["a"], {"$schema": DRAFT_07})
field({"$ref": "#/definitions/t", "maxLength": 1}, "ab", {"$schema": DRAFT_07, "definitions": {"t": {}}})
field({"$ref": "#/$defs/gone"}, "a")
field({"$ref": "https://example.invalid/v.json"}, "a")
field({"properties": {"id": {"type": "string"}, "nullable": {"type": "boolean"}}}, {"id": "a"})
for stamp in (
    *(f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)),
    *(f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")),
    *("https://json-schema.org/draft-07/schema", "http://json-schema.org/schema#"),
):
    field({"type": "string"}, "a", {"$schema": stamp})
for pattern, value in (
    *(("^[a-z]+$", "abc"), ("^[a-z]+$", "abc\n"), (r"^\w+$", "é"), (r"^\d+$", "\u0663")),
    *((r"^\p{L}+$", "é"), ("^(?<a>b)$", "b"), ("^(?P<a>b)$", "b"), ("(?i)^a$", "a"), (r"^[\w-.]+$", "a")),
    *(
        (r"^a\-b$", "a-b"),
        (r"^[a\-b]$", "-"),
        (r"^a\/b\.$", "a/b."),
        (r"^a\Z", "a"),
        ("^(?!b)a", "a"),
        ("(?<=a)b", "ab"),
        (r"^(a)\1$", "aa"),
        ("^[^]$", "a"),
        (r"^\u0061\x62\b", "ab"),
        ("^a{,2}$", "a"),
        (r"^[\s\S]{0,}$", "a"),
        (r"^a\_\:$", "a_:"),
        ("^[[a]$", "a"),
        (r"^[^\0]\cJ?$", "a"),
        ("^[a&&b]$", "a"),
        (r"^[\d+-]$", "1"),
        (r"^[^\ud800-\udfff]$", "a"),
        ("^{a}$", "{a}"),
        (r"^[\b\]a]$", "a"),
        (r"^[a+--]$", "a"),
    ),
):
    field({"type": "string", "pattern": pattern}, value)

CLOSED = {"properties": {"v": {"type": "string"}}, "required": ["v"], "additionalProperties": False}
for about, result in {
    "that fits": {"structuredContent": {"v": "a"}},
    "with another field": {"structuredContent": {"v": "a", "w": 1}},
    "that is missing": {},
    "that is null": {"structuredContent": None},
    "that is missing from an error": {"isError": True},
}.items():
    answer(f"structured content {about}", "tools/call", {"content": [TEXT], **result}, CLOSED)
answer(
    "an error's structured content that does not fit",
    "tools/call",
    {"content": [TEXT], "isError": True, "structuredContent": {}},
    CLOSED,
    stricter="version 1 of the TypeScript client validates errors too",
)
for about, result in {
    "no content": {"structuredContent": {}},
    "empty content": {"content": []},
    "null for content": {"content": None},
    "text for content": {"content": "Done."},
    "null for isError": {"content": [TEXT], "isError": None},
    "text for isError": {"content": [TEXT], "isError": "false"},
    "a list as structured content": {"content": [TEXT], "structuredContent": [1]},
    "null as structured content": {"content": [TEXT], "structuredContent": None},
    "null for _meta": {"content": [TEXT], "_meta": None},
    "a member of its own": {"content": [TEXT], "took": 3},
    "half a character in a key": {"content": [TEXT], "structuredContent": {"\ud83d": 1}},
    "a task": {"resultType": "task", "taskId": "1", "status": "working"},
    "a number of 5,000 digits": {"content": [TEXT], "structuredContent": {"v": f"@{'9' * 5000}@"}},
}.items():
    answer(f"a result with {about}", "tools/call", result)

for text in ("", "🙂", "cut \ud83d", "\ude42 cut", "\\ud83d", "\x00\u2028\uffff", None, 7):
    block(f"text {text!a}", {"type": "text", "text": text})
    answer(f"a resource's text {text!a}", "resources/read", {"contents": [{"uri": "a:b", "text": text}]})
for data in (
    PNG,
    PNG[:-2],
    PNG[:-1],
    PNG + "=",
    f"{PNG[:8]}\r\n{PNG[8:]}",
    f"{PNG[:8]}\xa0{PNG[8:]}",
    "",
    "-_-_",
    "A",
):
    block(
        f"image of {data[-12:]!a}, {len(data)} long", {"type": "image", "data": data, "mimeType": "image/png"}
    )
for data in ("YQ==", "YQ", "YQ==YQ==", "data:text/plain;base64,YQ==", "b'YQ=='"):
    block(f"audio of {data}", {"type": "audio", "data": data, "mimeType": "audio/wav"})
    block(f"embedded {data}", {"type": "resource", "resource": {"uri": "a:b", "blob": data}})
    answer(f"a blob of {data}", "resources/read", {"contents": [{"uri": "a:b", "blob": data}]})
block("image without a type", {"type": "image", "data": PNG})
block("SVG image", {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/svg+xml"})
block("type of image", {"type": "image", "data": PNG, "mimeType": "png"}, stricter="MIME types must be valid")
block("kind of its own", {"type": "json", "json": {}})
block("link", {"type": "resource_link", "uri": "a:b", "name": "b"})
block("link without a name", {"type": "resource_link", "uri": "a:b"})
block("link to a path", {"type": "resource_link", "uri": "/a", "name": "a"}, stricter="URIs must be valid")
for contents in (
    {"text": "a", "blob": "YQ=="},
    {"text": "a", "blob": None},
    {"text": None, "blob": "YQ=="},
    {},
):
    answer(f"contents of {contents}", "resources/read", {"contents": [{"uri": "a:b", **contents}]})
answer("a system message", "prompts/get", {"messages": [{"role": "system", "content": TEXT}]})
answer("a message of several blocks", "prompts/get", {"messages": [{"role": "user", "content": [TEXT]}]})

for completion in (
    *({"values": values} for values in ([], ["a"] * 100, ["a"] * 101, [1], None, ["\ud83d"])),
    *({"values": [], "total": total} for total in (1, 1.0, 1.5, None, 2**53 - 1, 2**53)),
):
    answer(
        f"the completion {json.dumps(completion)[-40:]}", "completion/complete", {"completion": completion}
    )

# Lists come last, since the clients keep the tools that they were last shown.
RESOURCE, TEMPLATE = {"uri": "a:b", "name": "b"}, {"uriTemplate": "a:{b}", "name": "b"}
NOTES = [
    *({"lastModified": time} for time in (*TIMES, 1768230058, None)),
    *({"priority": priority} for priority in (0, 1, 1.5, -1, "1", True, None)),
    *({"audience": audience} for audience in ([], ["user"], ["model"], "user")),
    None,
]
for notes in NOTES:
    answer(f"a tool's annotations {notes!a}", "tools/call", {"content": [{**TEXT, "annotations": notes}]})
for notes in NOTES:
    answer(f"a resource's {notes!a}", "resources/list", {"resources": [{**RESOURCE, "annotations": notes}]})
for notes in NOTES[:3]:
    block(f"link with {notes}", {"type": "resource_link", **RESOURCE, "annotations": notes})
    listed = {"resourceTemplates": [{**TEMPLATE, "annotations": notes}]}
    answer(f"a template's {notes}", "resources/templates/list", listed)
for size in (0, 1.0, 1.5, -1, "1", None, 2**60):
    answer(f"a resource's size {size!r}", "resources/list", {"resources": [{**RESOURCE, "size": size}]})
for cursor in (None, 1):
    answer(f"the cursor {cursor}", "resources/list", {"resources": [], "nextCursor": cursor})
for argument in ({"required": True}, {"required": "yes"}, {"required": None}, {"description": None}):
    listed = {"prompts": [{"name": "p", "arguments": [{"name": "a", **argument}]}]}
    answer(f"a prompt's argument with {argument}", "prompts/list", listed)

TOOL = {"name": "t", "description": "Does.", "inputSchema": {"type": "object"}}
ICON = {"src": "https://example.com/a.png"}
for more in (
    *({"icons": [ICON | icon]} for icon in ({}, {"sizes": "48x48"}, {"theme": "blue"}, {"src": "a.png"})),
    *({"description": text} for text in (None, "cut \ud83d")),
    *({"title": None}, {"_meta": []}, {"icons": None}),
):
    answer(f"a resource with {more!a}", "resources/list", {"resources": [RESOURCE | more]})
    answer(f"a prompt with {more!a}", "prompts/list", {"prompts": [{"name": "p"} | more]})
    answer(f"a tool with {more!a}", "tools/list", {"tools": [TOOL | more]})
for more in (
    *({"annotations": hints} for hints in ({"readOnlyHint": "true"}, {"readOnlyHint": None}, {"own": 1}, [])),
    *({"inputSchema": schema} for schema in ({}, {"type": ["object"]}, None)),
    *({"outputSchema": schema} for schema in ({"type": "array"}, {}, None)),
):
    answer(f"a tool with {more}", "tools/list", {"tools": [TOOL | more]})
for keywords in (
    {"properties": None},
    {"required": None},
    {"properties": []},
    {"properties": {"a": "string"}},
):
    listed = {"tools": [TOOL | {"inputSchema": {"type": "object", **keywords}}]}
    answer(f"an input schema with {keywords}", "tools/list", listed, stricter="it must be valid JSON Schema")
ANYTHING = {"tools": [TOOL | {"inputSchema": {"type": "object", "properties": {"a": True}}}]}
answer("true as a schema", "tools/list", ANYTHING, eras=["modern"])
answer("true as a schema", "tools/list", ANYTHING, eras=["legacy"], stricter="the revision wants an object")

# The very last, since it costs the TypeScript client its connection.
answer("11 MiB of text", "prompts/get", {"description": "a" * (11 << 20), "messages": []}, eras=["legacy"])
