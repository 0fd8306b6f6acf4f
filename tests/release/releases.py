"""A repo with one server, a package.json and tags."""

from checks.contract.builders import commit, git, serve, write, write_config


def serving(reported="1.2.3", **keys):
    command = serve(tools=[], version=reported)
    write_config(servers={"one": {"command": command}}, **keys)


def release(tag, version=None):
    """Commit and tag, with the package and the server at the tag's version."""
    version = version or tag.rpartition("v")[2]
    write("package.json", {"name": "one", "version": version})
    serve(tools=[], version=version)
    commit()
    git("tag", "--annotate", "--message=Release", tag)
