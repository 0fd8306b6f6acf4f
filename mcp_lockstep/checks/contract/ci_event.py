"""What a CI system says about the change that it is testing."""

import os
from dataclasses import dataclass
from pathlib import Path

from mcp_lockstep import documents


@dataclass(frozen=True)
class CiEvent:
    """The event that started a CI job. A field is empty where the CI system does not give it."""

    in_ci: bool = False
    checked_out: bool = False
    """The folder is known to be the job's checkout, so it should have a history."""
    target: str = ""
    """The branch that a pull request is to be merged into."""
    target_commit: str = ""
    """That branch's commit, or the one that a merge queue builds on."""
    branch: str = ""
    before: str = ""
    """The branch's commit before a push: all zeros if the push created it."""
    tag: str = ""
    default_branch: str = ""


def ci_event(folder: Path) -> CiEvent:
    env = os.environ
    workspace = env.get("GITHUB_WORKSPACE") or env.get("CI_PROJECT_DIR")
    # A project that a job generates outside its checkout is no part of the change under test.
    if workspace and not folder.resolve().is_relative_to(Path(workspace).resolve()):
        return CiEvent()
    if env.get("GITLAB_CI"):
        return CiEvent(
            in_ci=True,
            checked_out=bool(workspace),
            target=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", ""),
            target_commit=env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA", ""),
            branch=env.get("CI_COMMIT_BRANCH", ""),
            before=env.get("CI_COMMIT_BEFORE_SHA", "") if env.get("CI_PIPELINE_SOURCE") == "push" else "",
            tag=env.get("CI_COMMIT_TAG", ""),
            default_branch=env.get("CI_DEFAULT_BRANCH", ""),
        )
    file = env.get("GITHUB_EVENT_PATH")
    payload = documents.read(Path(file)).data if file else {}

    def field(*keys: str) -> str:
        value = payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    ref = env.get("GITHUB_REF") or field("ref")
    return CiEvent(
        in_ci=env.get("CI", "").lower() not in ("", "0", "false") or bool(env.get("GITHUB_EVENT_NAME")),
        checked_out=bool(workspace),
        target=env.get("GITHUB_BASE_REF") or field("pull_request", "base", "ref"),
        target_commit=field("pull_request", "base", "sha") or field("merge_group", "base_sha"),
        branch=ref.removeprefix("refs/heads/"),
        before=field("before"),
        tag=ref.removeprefix("refs/tags/") if ref.startswith("refs/tags/") else "",
        default_branch=field("repository", "default_branch"),
    )
