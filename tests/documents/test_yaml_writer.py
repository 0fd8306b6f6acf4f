import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mcp_lockstep import documents
from mcp_lockstep.documents.yaml12 import list_item

TEXTS = st.text(" \n\t\r#:-'\"\\|{}a1\u2028é", max_size=12) | st.sampled_from(
    ["no", "1e3", "<<", "a\n---\nb"]
)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS | TEXTS.map(lambda text: text * 20),
    lambda each: st.lists(each, max_size=3) | st.dictionaries(TEXTS, each, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(VALUES)
@example({"k" * 2000: [["a\nb", {"c": "d\n e\n"}], 1e20]})
def test_an_entry_reads_back_the_same_in_both_versions_of_yaml(value):
    text = list_item({"a": value, "b": value}) + "\n"
    assert documents.parse(text.encode(), "a.yml").data == yaml.safe_load(text) == [{"a": value, "b": value}]


def test_lines_and_regexes_are_written_as_people_write_them():
    assert list_item({"text": "a\nb", "regex": r"\d"}) == "- text: |-\n    a\n    b\n  regex: '\\d'"
