"""The shell in the workflows and in new.sh, with stand-ins for what it calls."""

import json
import os
import shutil
import tarfile

import pytest
import yaml
from repos import ROOT, run

NPM = """#!/bin/sh
if [ "$1" = publish ]; then echo "$@"; exit; fi
case "$LATEST" in E*) echo "npm error code $LATEST" >&2; exit 1 ;; *) echo "$LATEST" ;; esac
"""


def publish(folder, tag, version, latest, code=0):
    (folder / "npm").write_text(NPM)
    (folder / "npm").chmod(0o755)
    (folder / "package.json").write_text(json.dumps({"name": "@a/b", "version": version}))
    (folder / "dist/npm").mkdir(parents=True)
    with tarfile.open(folder / "dist/npm/b.tgz", "w:gz") as archive:
        archive.add(folder / "package.json", "package/package.json")
    workflow = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
    script = workflow["jobs"]["npm"]["steps"][-1]["run"]
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "GITHUB_REF_NAME": tag, "LATEST": latest}
    return run("bash", "-ec", script, cwd=folder, code=code, **env)


@pytest.mark.parametrize(
    ("tag", "version", "latest", "channel"),
    [
        ("v1.4.1", "1.4.1", "2.0.0", "release-1.4"),
        ("v2.1.0rc1", "2.1.0", "2.0.0", "next"),
        ("v2.1.0-rc.1", "2.1.0-rc.1", "2.0.0", "next"),
        ("v2.10.0", "2.10.0", "2.9.0", "latest"),
        ("v2.0.0", "2.0.0", "2.0.0-rc.1", "latest"),
        ("v2.0.1+a-b", "2.0.1+a-b", "2.0.0", "latest"),
        ("v0.1.0", "0.1.0", "E404", "latest"),
    ],
)
def test_only_the_highest_release_becomes_latest(tmp_path, tag, version, latest, channel):
    assert publish(tmp_path, tag, version, latest).endswith(f" --tag {channel}\n")


def test_nothing_is_published_while_the_registry_does_not_say_what_is_latest(tmp_path):
    assert publish(tmp_path, "v1.4.1", "1.4.1", "E503", code=1) == "npm error code E503\n"


@pytest.mark.parametrize(
    ("folder", "absolute"),
    [("C:/x", True), ("c:\\x", True), ("\\\\host\\x", True), ("x", False), ("ab:/x", False)],
)
def test_new_sh_knows_an_absolute_path_of_windows(tmp_path, folder, absolute):
    shutil.copy(ROOT / "new.sh", tmp_path)
    (tmp_path / "test.sh").write_text('printf %s "${@: -1}"; exit 7')
    assert run("bash", "new.sh", folder, cwd=tmp_path, code=7) == (
        folder if absolute else f"{tmp_path}/{folder}"
    )


@pytest.mark.parametrize("name", ["cell", "deployed", "selftest"])
def test_a_job_that_runs_the_gate_allows_the_sandbox_first_and_requires_it(name):
    jobs = yaml.safe_load((ROOT / f".github/workflows/{name}.yml").read_text())["jobs"]
    [job] = (job for job in jobs.values() if "--verbose" in str(job) or ".ci/run" in str(job))
    allowing = next(index for index, step in enumerate(job["steps"]) if "userns=0" in step.get("run", ""))
    gate_step = next(step for step in job["steps"][allowing:] if step.get("run", "").startswith("bash "))
    assert "required" in (job.get("env", {}) | gate_step["env"])["MCP_LOCKSTEP_SANDBOX"]
