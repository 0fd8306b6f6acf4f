"""What hosts demand of a server: a quick start, an offer of limited size, and room for a second copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from mcp_lockstep.checks.calling.survey import Survey
from mcp_lockstep.checks.wire.own_time import OwnTime, processes_of
from mcp_lockstep.checks.wire.probing import ProbeContext, probe
from mcp_lockstep.client.lists import TOOLS, is_visible_to_model
from mcp_lockstep.excerpts import excerpt, stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule

START_SECONDS: Final = 30
MOST_TOOLS: Final = 128
MOST_CHARACTERS: Final = 2048

SLOW_START: Final = Rule(
    "slow-start",
    "warning",
    f"The server takes more than {START_SECONDS} s to open a connection and list its tools",
    group="wire",
    why=f"Codex gives up after {START_SECONDS} s unless told otherwise, and the session has no tools. Time "
    "spent waiting for a processor is not counted, so a busy machine is not the cause.",
    fix="Answer first. Load models, build indexes and connect to services when a tool first needs them.",
    source="https://github.com/openai/codex/blob/main/codex-rs/codex-mcp/src/rmcp_client.rs",
    clients=("Codex",),
    needs=("chance",),
)


@contextmanager
def timed_start(context: ProbeContext) -> Iterator[None]:
    """Report a slow start. Do not time a server's first start, which may fill caches."""
    with OwnTime(processes_of(context.client), START_SECONDS / 50) as clock:
        yield
    if clock.seconds > START_SECONDS:
        context.report(SLOW_START, f"the server took more than {START_SECONDS} s to be ready")


TOO_MANY_TOOLS: Final = Rule(
    "too-many-tools",
    "warning",
    f"The server offers a model more than {MOST_TOOLS} tools",
    group="wire",
    why=f"GitHub Copilot fails every prompt while more than {MOST_TOOLS} tools are on, its own included.",
    fix="Merge tools that differ only in an argument, or let a setting choose among sets of tools.",
    source="https://github.com/microsoft/copilot-intellij-feedback/issues/1842",
    clients=("GitHub Copilot",),
)


@probe()
def tool_count(context: ProbeContext) -> None:
    if (count := sum(map(is_visible_to_model, context.listings[TOOLS].items))) > MOST_TOOLS:
        context.report(TOO_MANY_TOOLS, f"{count} tools are listed, and some hosts take only {MOST_TOOLS}")


TEXT_TRUNCATED: Final = Rule(
    "text-truncated",
    "warning",
    f"The instructions or a tool's description run past {MOST_CHARACTERS:,} characters",
    group="wire",
    why="Claude Code cuts both off there, and tells nobody. The model never reads the rest.",
    fix="Put what matters first, and move reference text into a resource or the arguments' descriptions.",
    source="https://github.com/anthropics/claude-code/issues/81268",
    clients=("Claude Code",),
)


@probe()
def text_lengths(context: ProbeContext) -> None:
    client = context.client
    texts = [(None, "instructions", client.greeting.get("instructions"))]
    texts += [
        (tool.get("name"), "description", tool.get("description")) for tool in context.listings[TOOLS].items
    ]
    for tool, member, text in texts:
        if isinstance(text, str) and len(text) > MOST_CHARACTERS:
            message = f"some hosts keep {MOST_CHARACTERS:,} of the {len(text):,} characters of the {member}"
            lost = f"lost: {excerpt(text[MOST_CHARACTERS:], 80)}"
            client.observer.add(
                TEXT_TRUNCATED.finding(message, tool=tool and str(tool), path=member, evidence=lost)
            )


SECOND_COPY_FAILS: Final = Rule(
    "second-copy-fails",
    "warning",
    "A stdio server exits while another copy of it runs",
    group="wire",
    why="Hosts start one copy for each window or session, and some a further one to detect the era.",
    fix="Serve stdio even if a port or a lock is taken, and fail only the tools that need it.",
    source="https://github.com/leancoderkavy/premiere-pro-mcp/issues/279",
    needs=("chance",),
)


def check_second_copy(survey: Survey) -> Iterator[Finding]:
    if survey.crowded_out and survey.snapshots:
        yield SECOND_COPY_FAILS.finding(
            "the server exited when two copies were started at once, and answered when started alone",
            server=survey.server.name,
            era=next(iter(survey.snapshots)),
            transport=survey.transport,
            evidence=stderr_tail(survey.crowded_out.stderr).strip() or None,
        )
