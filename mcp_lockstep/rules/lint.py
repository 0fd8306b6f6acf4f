"""Rules on the definitions in a contract: what the specification asks of them, and what hosts refuse."""

from typing import Final

from mcp_lockstep.findings import Rule

_SPEC: Final = "https://modelcontextprotocol.io/specification/2026-07-28"
_LEGACY_SPEC: Final = "https://modelcontextprotocol.io/specification/2025-11-25"
_VALIDATION: Final = f"{_SPEC}/basic#json-schema-usage"

DEFINITION_INVALID: Final = Rule(
    id="definition-invalid",
    level="error",
    summary="A tool, prompt, resource or template lacks a required field, or has one of the wrong type",
    why="SDK clients parse a list as a whole, so one malformed entry can cost the user every other.",
    fix="Give the field the type that the specification names. Leave an optional one out, not null.",
    source=f"{_SPEC}/schema",
)

NAME_DUPLICATE: Final = Rule(
    id="name-duplicate",
    level="error",
    summary="Two tools, two prompts or two arguments of a prompt have the same name",
    why="A request names what it wants, so one of the two can never be reached.",
    fix="Rename one of them, or register it only once.",
    source=f"{_SPEC}/server/tools#tool-names",
)

URI_DUPLICATE: Final = Rule(
    id="uri-duplicate",
    level="warning",
    summary="Two resources or two templates have the same URI",
    why="The user is offered two entries, and both read the same thing.",
    fix="Give each its own URI, or list it only once.",
    source=f"{_SPEC}/server/resources",
)

URI_INVALID: Final = Rule(
    id="uri-invalid",
    level="error",
    summary="A resource's URI or a template's URI template is malformed",
    why="A client that parses the address refuses the entry, or asks for something else.",
    fix="Start it with a scheme, percent-encode spaces and the like, and write variables as in RFC 6570.",
    source=f"{_SPEC}/server/resources",
)

TOOL_NAME_INVALID: Final = Rule(
    id="tool-name-invalid",
    level="warning",
    summary="A tool's name is empty, is longer than 128 characters or holds a special character",
    why="The specification advises against such names, and hosts rename or drop the tool.",
    fix="Use ASCII letters, digits, underscores and hyphens. Put the name for people in `title`.",
    source=f"{_SPEC}/server/tools#tool-names",
)

DESCRIPTION_MISSING: Final = Rule(
    id="description-missing",
    level="warning",
    summary="A tool has no description",
    why="A model chooses a tool by its description. Without one it guesses from the name.",
    fix="Say what the tool does and when to use it.",
    source=f"{_SPEC}/server/tools#tool",
)

ICON_UNSAFE: Final = Rule(
    id="icon-unsafe",
    level="warning",
    summary="An icon's address is neither a web address nor a data URI",
    why="Clients must reject icons with schemes such as file: and javascript:, so the icon is never shown.",
    fix="Serve the icon over HTTPS, or embed it as a data: URI.",
    source=f"{_SPEC}/basic#icons",
)

META_KEY_INVALID: Final = Rule(
    id="meta-key-invalid",
    level="warning",
    summary="A key in `_meta` does not have the form that the specification gives",
    why="A strict client may refuse the key. Some hosts define such keys themselves, so this only warns.",
    fix="Write it as `com.example/name`, with a name that begins and ends with a letter or a digit.",
    source=f"{_SPEC}/basic#_meta",
)

SCHEMA_NOT_OBJECT: Final = Rule(
    id="schema-not-object",
    level="error",
    summary='An input schema does not say `"type": "object"` at its root',
    why="Both eras require it, and SDK clients refuse the whole list without it. A schema that holds "
    "only `$schema` usually means that the SDK cannot read the installed version of its schema library.",
    fix='Put `"type": "object"` at the root, and the arguments under `properties`.',
    source="https://github.com/modelcontextprotocol/servers/issues/4661",
)

SCHEMA_INVALID: Final = Rule(
    id="schema-invalid",
    level="error",
    summary="A schema is not valid in its dialect of JSON Schema",
    why="Hosts that validate the schema drop the tool, or fail every request while the server is connected. "
    "A schema without `$schema` is read as 2020-12.",
    fix="Correct the keyword. Schemas converted from OpenAPI 3.0 often keep spellings that 2020-12 dropped.",
    source=_VALIDATION,
)

SCHEMA_MODERN_ONLY: Final = Rule(
    id="schema-modern-only",
    level="warning",
    summary="A schema has a shape that only the modern era allows",
    why="Up to 2025-11-25 an output schema must describe an object, and each top-level property must be a "
    "schema object, not true or false. Legacy clients refuse the whole list otherwise, so this is an error "
    "when a server sends it in the legacy era.",
    fix="Wrap the result in an object, unless your SDK does so for legacy clients. Write `{}` for a property "
    "that takes anything.",
    source=f"{_LEGACY_SPEC}/schema#tool",
)

DIALECT_UNSUPPORTED: Final = Rule(
    id="dialect-unsupported",
    level="warning",
    summary="A schema declares a dialect that is older than draft-06, or unknown",
    why="Clients need only support 2020-12, and must refuse a dialect that they do not support.",
    fix="Write the schema in 2020-12, and leave `$schema` out.",
    source=_VALIDATION,
)

REF_UNRESOLVED: Final = Rule(
    id="ref-unresolved",
    level="error",
    summary="A `$ref` leads to no schema: its target is missing, or it only leads back to itself",
    why="No validator can use the schema, so clients fail as they list or call the tool.",
    fix="Ship the definition inside this schema. Each input and output schema is a document of its own.",
    source="https://github.com/google-labs-code/stitch-sdk/issues/367",
)

REF_REMOTE: Final = Rule(
    id="ref-remote",
    level="warning",
    summary="A `$ref` points to a network address",
    why="Clients must not fetch it by default, and should reject the schema.",
    fix="Copy the definition under `$defs`, and refer to it there.",
    source=_VALIDATION,
)

PATTERN_UNPORTABLE: Final = Rule(
    id="pattern-unportable",
    level="warning",
    summary="A pattern is not a JavaScript regular expression in Unicode mode",
    why="That is the syntax of JSON Schema. Validators written in JavaScript cannot compile the schema.",
    fix="Drop what only one engine knows, such as `(?P<name>`, `(?i)` and `\\Z`, and escape a literal hyphen "
    "that follows `\\w` in brackets.",
    source=_VALIDATION,
)

SCHEMA_UNSATISFIABLE: Final = Rule(
    id="schema-unsatisfiable",
    level="error",
    summary="A schema contradicts itself",
    why="No value fits it, so every call or result that holds one is refused.",
    fix="Correct one of the keywords that conflict.",
    source=_VALIDATION,
)

SCHEMA_REFUSES_OWN_VALUE: Final = Rule(
    id="schema-refuses-own-value",
    level="warning",
    summary="A default or an enum value does not fit the schema that it stands in",
    why="Models and forms send the values that a schema shows them, and are then refused.",
    fix="Correct the value, or widen the schema.",
    source=_VALIDATION,
)

REQUIRED_UNDECLARED: Final = Rule(
    id="required-undeclared",
    level="warning",
    summary="A required property is not among the declared ones",
    why="It is usually left over from a rename. The model is not told what to send, and VS Code removes the "
    "requirement before the model sees it.",
    fix="Declare the property, or take it out of `required`.",
    source="https://github.com/microsoft/vscode-copilot-chat/blob/1700547f76f4a154cb27130be5b522fb27906648"
    "/src/extension/tools/common/toolSchemaNormalizer.ts",
)

HEADER_ANNOTATION_INVALID: Final = Rule(
    id="header-annotation-invalid",
    level="error",
    summary="An `x-mcp-header` annotation breaks the specification's constraints",
    why="Modern clients on Streamable HTTP must drop the tool from their list.",
    fix="Give each annotation its own header name, on a string, integer or boolean that is reached through "
    "`properties` alone.",
    source=f"{_SPEC}/server/tools#x-mcp-header",
)

HOST_TOOL_NAME_DOT: Final = Rule(
    id="host-tool-name-dot",
    level="warning",
    summary="A tool's name holds a dot",
    why="The specification allows dots, but Codex accepts only letters, digits, underscores and hyphens.",
    fix="Use an underscore.",
    source="https://github.com/CaviraOSS/LongMemory/pull/37",
    clients=("OpenAI Codex",),
)

HOST_TOOL_NAME_LONG: Final = Rule(
    id="host-tool-name-long",
    level="warning",
    summary="A tool's name is longer than 58 characters",
    why="Cursor hides a tool once the names of server and tool reach 60 characters together, which such a "
    "name does with any server. The OpenAI API refuses names over 64.",
    fix="Shorten the name, and leave room for the name that users give the server.",
    source="https://github.com/ComposioHQ/composio/issues/2788",
    clients=("Cursor", "OpenAI"),
)

HOST_ARGUMENT_NAME: Final = Rule(
    id="host-argument-name",
    level="warning",
    summary="An argument's name is longer than 64 characters or holds a special character",
    why="The Claude API refuses the whole request that holds the tool.",
    fix="Use 1 to 64 ASCII letters, digits, underscores, dots and hyphens, and translate in the handler.",
    source="https://github.com/anthropics/claude-code/issues/79418",
    clients=("Claude",),
)

HOST_ROOT_COMBINATOR: Final = Rule(
    id="host-root-combinator",
    level="warning",
    summary="An input schema has `anyOf`, `oneOf`, `allOf`, `not` or `enum` at its root",
    why="The Claude API refuses the first three and the OpenAI API all five, so hosts either fail every "
    "request or drop the tool.",
    fix="Move the choice into one argument, split the tool, or check the rule in the handler.",
    source="https://github.com/makenotion/notion-mcp-server/issues/341",
    clients=("Claude", "OpenAI"),
)

HOST_ARRAY_WITHOUT_ITEMS: Final = Rule(
    id="host-array-without-items",
    level="warning",
    summary="An array in an input schema has no `items` schema",
    why="VS Code fails every chat request while the tool is enabled. `prefixItems` does not satisfy it.",
    fix="Add `items`; `{}` allows anything. For a tuple, bound the length with `maxItems`.",
    source="https://github.com/VictoriaMetrics/mcp-victoriametrics/issues/4",
    clients=("VS Code",),
)

HOST_OLD_DIALECT: Final = Rule(
    id="host-old-dialect",
    level="warning",
    summary="An input schema is valid in its own dialect but not as 2020-12",
    why="The Claude API reads an input schema as 2020-12 whatever `$schema` says, and refuses the request. "
    "A draft-07 tuple is the usual cause.",
    fix="Write the schema in 2020-12, or replace the tuple with an array of fixed length.",
    source="https://github.com/hyperdxio/hyperdx/pull/2925",
    clients=("Claude",),
)

HOST_PATTERN_LOOKAROUND: Final = Rule(
    id="host-pattern-lookaround",
    level="warning",
    summary="A pattern in an input schema looks ahead or behind",
    why="The OpenAI API refuses the whole request. Zod's `z.email()` emits such a pattern.",
    fix="Publish a simpler pattern or only a `format`, and check the rest in the handler.",
    source="https://github.com/SmartBear/smartbear-mcp/issues/491",
    clients=("OpenAI",),
)

HOST_ENUM_EMPTY_STRING: Final = Rule(
    id="host-enum-empty-string",
    level="warning",
    summary="An enum in an input schema holds the empty string",
    why="The Gemini API refuses the whole request.",
    fix="Make the argument optional, or give the empty choice a name.",
    source="https://github.com/sbroenne/mcp-server-excel/issues/607",
    clients=("Gemini",),
)

HOST_PROPERTIES_ON_NON_OBJECT: Final = Rule(
    id="host-properties-on-non-object",
    level="warning",
    summary="Part of an input schema has `properties` or `required`, but its type is not object",
    why="The keywords do nothing there, and the Gemini API refuses the whole request.",
    fix="Remove them, or for an array move them under `items`.",
    source="https://github.com/anomalyco/opencode/issues/11889",
    clients=("Gemini",),
)
