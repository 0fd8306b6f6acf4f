import pytest
from record.hosting import PLAIN


@pytest.mark.parametrize(("name", "noted"), [("mesage", True), ("message", False)])
def test_an_argument_that_the_tool_does_not_list_gets_a_note(name, noted, lockstep, tmp_path, in_tmp_path):
    (tmp_path / "case.yml").write_text(f"{{tool: echo, arguments: {{{name}: a}}}}")
    run = lockstep("check", "--only=cases", "--cases=case.yml", "--", *PLAIN)
    assert (run.code, "echo has no argument 'mesage'; did you mean 'message'?" in run.out) == (0, noted)
