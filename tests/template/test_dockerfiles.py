"""The Dockerfiles' own steps, run in a folder that stands for the image. No container is built."""

import json
import re
import shutil
import sys

import pytest
from repos import gate, generate, run

from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.launch.endpoint import launch

pytestmark = [pytest.mark.slow, pytest.mark.lengthy]


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("images"), deployment="remote", project_name="My notes")
    gate(repo, "uv", "lock", "--project", "python")
    return repo


def sent_to_the_build(project, context):
    context.mkdir()
    for name in re.findall(r"(?m)^!(.*)", (project / ".dockerignore").read_text()):
        copy(project / name, context / name)
    return context


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_the_steps_give_a_server_that_answers_and_ends_on_sigterm(repo, tmp_path, language):
    file, app = repo / language / "Dockerfile", tmp_path / "app"
    assert run("npm", "exec", "--yes", "dockerfile-utils@0.16.3", "lint", file, cwd=tmp_path).strip() == ""
    context = sent_to_the_build(repo / language, tmp_path / "context")
    app.mkdir()
    steps = re.findall(r"(?m)^([A-Z]+) (.*)", file.read_text().replace("/app", str(app)))
    for name, text in steps:
        if name == "COPY" and not text.startswith("--from"):
            *sources, target = text.split()
            for source in sources:
                copy(context / source, app / target)
        # The others install uv, which is here already, and make /data.
        elif name == "RUN" and text.startswith(("uv ", "npm ")):
            run("sh", "-c", text, cwd=app, UV_PYTHON=sys.executable)
    last = dict(steps)
    assert int(last["USER"]) > 0
    server = Server(language, cwd=app, http=Http(tuple(json.loads(last["ENTRYPOINT"]))))
    with launch(server, tmp_path, timeout=60, env={"BOOKMARKS_FILE": "{scratch}/b.json"}) as endpoint:
        with connect_to(server, "modern", endpoint, timeout=60) as client:
            assert len(client.request("tools/list").result["tools"]) == 4
        endpoint.process.terminate()
        assert (endpoint.process.wait(30), endpoint.process.exit_code) == (True, 0)
