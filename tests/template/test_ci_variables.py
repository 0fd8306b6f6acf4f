"""The way of a `${NAME}` from lockstep.yml, through the matrix and the workflows, to a session."""

import json
import re

import pytest
import yaml
from repos import ROOT, run

from mcp_lockstep.config import load_config
from mcp_lockstep.errors import InputError
from mcp_lockstep.secrets.ci import SLOTS, job_variables

SETTINGS = """
servers:
  a: {command: [a, "${REGION}", "${HOME}"], env: {KEY: "${API_KEY}", PAT: "${GITHUB_PAT}", NONE: "${UNSET}"}}
  b: {command: [b], env: {KEY: "${REAL_KEY}"}, upstream: {env: {KEY: made-up}}}
smoke: {headers: {Authorization: "Bearer ${MCP_SMOKE_TOKEN}"}}
agent: {base_url: "https://model.test/v1", model: m, api_key_env: MODEL_KEY}
"""
SECRETS = {
    "API_KEY": "two\nlines $(false) 'x'",
    "MCP_GITHUB_PAT": "pat",
    "MODEL_KEY": "model",
    "MCP_SMOKE_TOKEN": "live",
    "REAL_KEY": "real",
    "PYPI_TOKEN": "other",
}
VARIABLES = {"REGION": "eu", "API_KEY": "loses to the secret", "OTHER": "other"}


def workflow(name):
    return yaml.safe_load((ROOT / f".github/workflows/{name}.yml").read_text())


def config_of(folder, settings):
    (folder / "lockstep.yml").write_text(settings)
    return load_config(folder / "lockstep.yml")


def exported(folder, job, secrets):
    """What the cell's step writes to GITHUB_ENV. The two kinds of expression are evaluated here."""
    stored = dict(enumerate(json.loads(job["secrets"])))
    handed = {}
    for slot, expression in workflow("ci")["jobs"]["cell"]["secrets"].items():
        index = re.fullmatch(r"\${{ secrets\[fromJSON\(matrix.secrets \|\| '\[]'\)\[(\d+)]] }}", expression)[
            1
        ]
        handed[slot] = secrets.get(stored.get(int(index)))
    [step] = [
        step for step in workflow("cell")["jobs"]["cell"]["steps"] if "GITHUB_ENV" in step.get("run", "")
    ]
    env = {"NAMES": job["variables"], "GITHUB_ENV": str(folder / "env")}
    for name in step["env"].keys() - env.keys():
        pattern = r"\${{ secrets.(\w+) \|\| vars\[fromJSON\(inputs.secrets\)\[(\d+)]] }}"
        slot, index = re.fullmatch(pattern, step["env"][name]).groups()
        env[name] = handed[slot] or VARIABLES.get(stored.get(int(index)), "")
    run("bash", "-eo", "pipefail", "-c", step["run"], cwd=folder, **env)
    blocks = re.findall(r"(?s)(\w+)<<(\S+)\n(.*?)\n\2\n", (folder / "env").read_text())
    return {name: value for name, _, value in blocks}


@pytest.mark.parametrize(("session", "more"), [("tests", {}), ("agent", {"MODEL_KEY": "model"})])
def test_a_job_gets_each_named_secret_or_variable_and_no_other(tmp_path, session, more):
    job = job_variables(config_of(tmp_path, SETTINGS), session)
    expected = {"REGION": "eu", "API_KEY": SECRETS["API_KEY"], "GITHUB_PAT": "pat"}
    assert exported(tmp_path, job, SECRETS) == expected | more


def test_every_slot_works_and_one_variable_more_is_refused(tmp_path):
    def job(count):
        words = [f"${{V{number}}}" for number in range(count)]
        return job_variables(
            config_of(tmp_path, json.dumps({"servers": {"a": {"command": ["a", *words]}}})), "a"
        )

    secrets = {f"V{number}": f"value {number}" for number in range(SLOTS)}
    assert exported(tmp_path, job(SLOTS), secrets) == secrets
    with pytest.raises(InputError, match=f"at most {SLOTS}"):
        job(SLOTS + 1)


def test_every_tier_can_look_up_secrets_but_no_runner_is_sent_them_all():
    assert [workflow(name)["jobs"]["gate"]["secrets"] for name in ("release", "weekly")] == ["inherit"] * 2
    jobs = [job for name in ("ci", "cell", "release") for job in workflow(name)["jobs"].values()]
    assert [job for job in jobs if "runs-on" in job and re.search(r"[ (]secrets[\[)]", str(job))] == []
