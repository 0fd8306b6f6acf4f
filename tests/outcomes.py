"""What a command of the CLI ended with. The properties read its `--format=json` report."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def findings(self):
        return self.report["findings"]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.findings]

    @property
    def message(self):
        [finding] = self.findings
        return finding["message"]

    @property
    def broken(self):
        """The key of the scenario that each finding is about."""
        return [finding.get("path") for finding in self.findings]

    @property
    def runs(self):
        """The transcripts of the first scenario."""
        return json.loads(Path(self.report["scenarios"][0]["transcript"]).read_text("utf-8"))["runs"]

    @property
    def statuses(self):
        return [call["status"] for call in self.runs[0]["calls"]]


def variant(*values):
    """A further example of something that has a test. It is left to the `lengthy` session."""
    return pytest.param(*values, marks=pytest.mark.lengthy)
