"""A ticket server on PostgreSQL, in a generated repo that follows the guide."""

import os
import shutil

import pytest
import yaml
from repos import ROOT, all_passed, commit, documented, gate, generate, replace

TICKETS = ROOT / "benchmarks/tickets"
RUNS = int(os.environ.get("GATE_RUNS", "1"))


@pytest.mark.slow
@pytest.mark.lengthy
def test_its_parallel_gate_is_green_every_time(template, tmp_path):
    answers = {"example": "minimal", "project_name": "tickets", "languages": ["python"]}
    repo = generate(template, tmp_path / "repo", **answers)
    package = repo / "python/src/tickets"
    (package / "tools/greet.py").unlink()
    (repo / "contract/cases/greet.yml").unlink()
    shutil.copy(TICKETS / "tickets.py", package / "tools")
    shutil.copy(TICKETS / "cases.yml", repo / "contract/cases")
    shutil.copy(TICKETS / "schema.sql", repo)
    replace(package / "server.py", "import greet", "import tickets")
    replace(package / "server.py", "greet.register", "tickets.register")
    guide = yaml.safe_load(documented("docs/guides/database.md")[0])
    settings = yaml.safe_load((repo / "lockstep.yml").read_text())
    settings["services"] = guide["services"]
    settings["servers"]["python"] |= guide["servers"]["main"]
    (repo / "lockstep.yml").write_text(yaml.safe_dump(settings))
    commit(repo)
    gate(repo, "uv", "add", "--project", "python", "psycopg[binary,pool]")
    gate(repo, "format")
    gate(repo, "mcp-lockstep", "approve", "--reason", "First tools")
    commit(repo)
    for _ in range(RUNS):
        output = gate(repo)
        assert all_passed(output), output
