from datetime import datetime, timezone

import pytest

from mcp_lockstep.cases.volatile import Clock, readings

NOW = datetime(2031, 3, 9, 14, 30, 1, tzinfo=timezone.utc).timestamp()


@pytest.mark.parametrize("seconds", [0, 120], ids=["one call", "a transcript"])
@pytest.mark.parametrize(
    ("text", "new"),
    [
        ("At 2031-03-09T14:30:00.5Z.", ["2031-03-09T14:30:00.5Z"]),
        ("Sun, 09 Mar 2031 23:30:01 +0900", ["Sun, 09 Mar 2031 23:30:01 +0900"]),
        ("Due 2031-03-10T16:45:00Z", ["2031-03-10"]),
        ("It is 14:30 now", ["14:30"]),
        (f"Stamp {int(NOW)}", [str(int(NOW))]),
        ("Done in 12 ms (0.5s)", ["12", "0.5"]),
        ("Landed 1969-07-20T20:17:40Z, due 2040-01-01T08:29:10Z", []),
        ("Opens at 09:15, retry after 500 ms, order 1234567890", []),
    ],
)
def test_only_a_reading_of_the_clock_looks_new(text, new, seconds):
    found = readings(text, Clock(NOW - seconds, NOW, NOW))
    assert [text[start:end] for start, end, _, is_new in found if is_new] == new


def test_an_old_file_excuses_its_time_but_no_date_in_its_data():
    found = readings("Modified 2030-05-01 10:11:12; due 2030-06-01 00:00:00", Clock(NOW, NOW, NOW - 4e7))
    assert [is_new for *_, is_new in found] == [True, False]
