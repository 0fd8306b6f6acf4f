import pytest


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    from repos import copy_template

    return copy_template(tmp_path_factory.mktemp("template"))
