import re

from suites.notes_repo import ROOT

from mcp_lockstep import documents
from mcp_lockstep.cases.load import cases_from_document


def test_every_example_in_the_manual_is_a_valid_case_file():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/cases.md").read_text("utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        assert cases_from_document(documents.parse(example.encode(), "example.yml"))
