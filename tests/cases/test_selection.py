"""No case vanishes: it is played, counted in a note, or refused."""

import pytest
from checks.wire.auth.parcels import repo

PLAIN = "{tool: list_parcels}"
SLOW_AND_WRONG = "{tool: list_parcels, tags: [slow], expect: {text: never}}"


@pytest.fixture
def check(tmp_path, monkeypatch, lockstep):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MCP_PROTOCOL_ERA", raising=False)

    def check(cases, *words, **settings):
        repo(tmp_path, eras=["modern"], cases="cases.yml", **settings)
        (tmp_path / "cases.yml").write_text("".join(f"- {case}\n" for case in cases))
        outcome = lockstep("check", "--only=cases", "--format=json", *words)
        return outcome.code, " ".join(outcome.report["notes"]) if outcome.out else outcome.err

    return check


@pytest.mark.parametrize(
    ("case", "without", "words"),
    [
        ("{as: ann, tool: a}", ["auth"], "needs a server with `auth`"),
        ("{tool: a, eras: [legacy]}", [], "fit no server"),
        ("{tool: a, as: anne}", [], "did you mean 'ann'?"),
        ("{tool: a, env: {CARRIER: elsewhere}}", [], "may not set CARRIER"),
    ],
)
def test_a_case_that_nothing_could_play_is_refused(check, case, without, words):
    code, message = check([PLAIN, case], "--skip-tag=slow", without=without)
    assert code == 2
    assert "cases.yml:2" in message
    assert words in message


def test_tags_leave_cases_to_another_run(check):
    code, notes = check([PLAIN, SLOW_AND_WRONG], "--transport=stdio", "--skip-tag=slow")
    assert code == 0
    assert "Left 1 of 2 cases to another run" in notes
    assert check([PLAIN, SLOW_AND_WRONG], "--transport=stdio", "--tag=slow")[0] == 1


def test_a_misspelt_tag_is_refused(check):
    code, message = check([PLAIN, SLOW_AND_WRONG], "--tag=slwo")
    assert code == 2
    assert "did you mean 'slow'?" in message


def test_a_case_for_another_transport_is_counted(check):
    code, notes = check([PLAIN, "{as: ann, tool: list_parcels}"], "--transport=stdio")
    assert code == 0
    assert "left out 1 case for want of a server with `auth`" in notes


def test_no_setting_points_a_server_past_the_fake_upstream(check):
    case = "{tool: ship_parcel, observe: {effects: 1}}"
    assert check([case], "--env=CARRIER=unusable")[0] == 0
