import pytest


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    from repos import copy_template

    return copy_template(tmp_path_factory.mktemp("template"))


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that no worker is left alone with one at the end."""
    items.sort(
        key=lambda item: (item.path.parent.name != "template", not item.parent.get_closest_marker("slow"))
    )
