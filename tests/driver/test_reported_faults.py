"""Faults from servers' trackers: generated calls find each, with a case that fails until it is mended."""

import sys
from functools import cache
from pathlib import Path

import pytest
from driver.library import KEY, cases, rules

from mcp_lockstep.checks.cases import check_cases
from mcp_lockstep.checks.generate.generated_calls import check_generated
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.survey import survey

# Each planted fault, its rule and level, and the report on GitHub that it follows, if there is one.
REPORTED = [
    ("naive_time", "output-value-refused", "error", "MyrikLD/memlord#35"),
    ("huge_id", "integer-rounded", "warning", "mrexodia/ida-pro-mcp#510"),
    ("huge_in_list", "integer-rounded", "warning", None),
    ("cut_emoji", "lone-surrogate", "error", "inkeep/open-knowledge#472"),
    ("prompt_cut", "lone-surrogate", "error", None),
    ("data_url_left", "content-unreadable", "error", "Epistates/MCPSafari#38"),
    ("svg", "host-image-refused", "warning", "anthropics/claude-code#28279"),
    ("mislabelled_image", "host-image-refused", "warning", "shaun0927/openchrome#1487"),
    ("empty_image", "host-image-refused", "warning", "software-mansion/argent#261"),
    ("tall_image", "host-image-refused", "warning", "microsoft/playwright-mcp#817"),
    ("empty_text", "host-text-empty", "warning", "HKUDS/nanobot#949"),
    ("empty_prompt", "host-text-empty", "warning", None),
    ("unawaited", "object-unserialised", "warning", "databricks-solutions/ai-dev-kit#531"),
    ("stringified", "object-unserialised", "warning", None),
    ("compares_url_to_text", "listed-but-unknown", "error", "crowdsecurity/crowdsec-local-mcp#34"),
    ("last_album_gone", "listed-but-unknown", "error", "PrefectHQ/fastmcp#2032"),
    ("unknown_as_text", "listed-but-unknown", "error", None),
    ("no_handler", "listed-but-unknown", "error", "softdaddy-o/soft-ue-cli#80"),
    ("prompt_renamed", "listed-but-unknown", "error", None),
    ("app_unregistered", "app-unreadable", "error", "github/github-mcp-server#2570"),
    ("app_method_missing", "app-unreadable", "error", "atlassian/atlassian-mcp-server#186"),
    ("app_plain_html", "app-type-wrong", "warning", "QwenLM/qwen-code#11960"),
    ("dangling_link", "link-dangling", "warning", "mcp-hangar/mcp-hangar#1021"),
    ("error_as_text", "failure-as-success", "warning", "obra/superpowers-chrome#44"),
    ("named_error", "failure-as-success", "warning", "dddabtc/winremote-mcp#82"),
    ("error_while", "failure-as-success", "warning", "ansys/pyaedt-mcp#120"),
    ("wants_absolute_path", "failure-as-success", "warning", None),
    ("success_false", "failure-as-success", "warning", None),
    ("divides_by_zero", "handler-raised", "warning", None),
    ("prompt_raises", "listed-but-broken", "error", None),
    ("template_raises", "handler-raised", "warning", None),
    ("argument_ignored", "prompt-argument-ignored", "warning", "Tr3kkR/Yuzu#3376"),
    ("writes", "read-only-tool-writes", "warning", "aovestdipaperino/tokensave#94"),
    ("logs_key", "secret-logged", "error", None),
    ("always_a_task", "result-type", "error", None),
    ("needs_elicitation", "missing-capability-unnamed", "error", None),
]
MODERN_ONLY = ("always_a_task", "needs_elicitation", "names_elicitation")
# Mended, these still refuse the call, but in another way than the correct twin.
OTHER_TWINS = {"needs_elicitation": ["names_elicitation"]}


def photos(*faults):
    script = Path(__file__).with_name("reported_server.py")
    env = {"STATE": "{scratch}", "PHOTOS_KEY": KEY}
    return Server("photos", (sys.executable, "-S", str(script), *faults), env=env)


@cache
def contract():
    return survey(photos(), ["legacy"], 30).contracts["legacy"]


def generate(server, era):
    return check_generated(server, era, contract(), Config())


def errors_of(server, era, text):
    return [
        each for each in check_cases(server, era, contract(), cases(text), Config()) if each.level == "error"
    ]


@pytest.mark.parametrize(
    ("fault", "rule", "level", "era"),
    [
        (*row[:3], "modern" if index % 2 or row[0] in MODERN_ONLY else "legacy")
        for index, row in enumerate(REPORTED)
    ]
    + [
        ("logs_key", "secret-logged", "error", "modern"),
        ("writes", "read-only-tool-writes", "warning", "legacy"),
    ],
)
def test_the_fault_is_found_with_a_case_that_fails_until_it_is_mended(fault, rule, level, era):
    findings = generate(photos(fault), era)

    assert {(each.rule, each.level) for each in findings} == {(rule, level)}
    assert len(findings) == 1 or fault == "logs_key"
    assert KEY not in repr(findings)
    if fault in ("writes", "logs_key"):
        return
    assert errors_of(photos(fault), era, findings[0].evidence)
    if fault not in (
        "template_raises",
        "divides_by_zero",
    ):  # Mended, these refuse, so the case needs an edit.
        assert errors_of(photos(*OTHER_TWINS.get(fault, ())), era, findings[0].evidence) == []


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("ways", [(), ("app_for_capable", "large_app", "offline", "late_tool")])
def test_the_correct_twins_get_no_finding(ways, era):
    assert generate(photos(*ways), era) == []


def test_a_tool_may_refuse_a_client_that_lacks_a_capability():
    assert generate(photos("names_elicitation"), "modern") == []


def test_logs_that_nobody_asked_for_are_found_although_the_gate_asks_for_them():
    assert rules(generate(photos("logs_unasked"), "modern")) == ["unsolicited-message"]


def test_a_case_shows_that_a_read_only_tool_deletes_its_files():
    case = cases("{files: {photo.txt: Beach}, tool: caption}")
    [finding] = check_cases(photos("deletes"), "legacy", contract(), case, Config())
    assert (finding.rule, finding.path) == ("read-only-tool-writes", "photo.txt")
    assert check_cases(photos(), "legacy", contract(), case, Config()) == []
