"""Running the checks on library_server.py."""

import json
import sys
from functools import cache
from pathlib import Path

from mcp_lockstep import documents
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.checks.cases import check_cases
from mcp_lockstep.checks.generate.generated_calls import check_generated
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.survey import survey

SCRIPT = Path(__file__).with_name("library_server.py")
KEY = "open-sesame-" + "4711"
ENV = {"SHELF": "{scratch}/shelf.txt", "SHELF_KEY": KEY}
# The faults that show in the server's lists.
LISTED = {"remote-reference", "no-resources", "nothing-read-only"}


def library(*faults, env=(), **settings):
    return Server("library", (sys.executable, "-S", str(SCRIPT), *faults), env=ENV | dict(env), **settings)


def contract(server):
    return _contract(frozenset(LISTED.intersection(server.command)))


@cache
def _contract(faults):
    return survey(library(*faults), ["legacy"], 30).contracts["legacy"]


def cases(text):
    return cases_from_document(documents.parse(text.encode(), "cases.yml"))


def play(server, text, era="modern", **config):
    return check_cases(server, era, contract(server), cases(text), Config(**config))


def generate(server, era="modern", **config):
    return check_generated(server, era, contract(server), Config(**config))


def journal(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def rules(findings):
    return [finding.rule for finding in findings]
