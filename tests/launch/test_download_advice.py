import pytest

PASSED_ON = "--env=HTTPS_PROXY=${HTTPS_PROXY}"


@pytest.mark.parametrize(
    ("program", "options", "advised"), [("npx", [], True), ("npx", [PASSED_ON], False), ("node", [], False)]
)
def test_a_failed_download_names_the_proxy_setting_that_it_lacked(
    program, options, advised, lockstep, tmp_path, in_tmp_path, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    (tmp_path / program).write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / program).chmod(0o755)
    run = lockstep("check", "--no-sandbox", *options, "--", tmp_path / program)
    assert (run.code, "did not inherit HTTPS_PROXY" in run.err) == (3, advised)


def test_in_the_sandbox_the_download_gets_the_proxy_setting_and_its_failure_is_shown(
    lockstep, tmp_path, in_tmp_path, monkeypatch
):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    (tmp_path / "npx").write_text('#!/bin/sh\n[ "$2" = -- ] && echo "no answer from $HTTPS_PROXY"\nexit 1\n')
    (tmp_path / "npx").chmod(0o755)
    run = lockstep("check", "--", tmp_path / "npx", "package")
    assert (run.code, "Fetching it with npx exited with code 1" in run.err) == (3, True)
    assert "no answer from http://proxy.invalid" in run.err
