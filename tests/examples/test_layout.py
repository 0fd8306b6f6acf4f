"""A repo that has replaced the example can still take the remote/ folders as they are."""

import re

import pytest
from examples.running import ROOT


@pytest.mark.parametrize("folder", ["python/src/bookmarks/remote", "typescript/src/remote"])
def test_remote_knows_nothing_of_the_example(folder):
    sources = {file.name: file.read_text("utf-8") for file in (ROOT / folder).glob("*.*")}
    assert sources
    assert [name for name, text in sources.items() if re.search(r'(?i)bookmark|from "?\.\.', text)] == []
