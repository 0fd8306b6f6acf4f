"""What varies from call to call is no finding, but a change in its shape or a fault at random is."""

import pytest

NOW = "datetime.datetime.now(datetime.timezone.utc)"
ISO = f"{NOW}.strftime('%Y-%m-%dT%H:%M:%S.%fZ')"
ROWS = "[{'n': 1, 'kind': 'a'}] * random.randint(1, 6)"
# What the old and the new server give as the field `value`, and the rule for that.
SHAPES = {
    "epoch unit": ("int(time.time())", "int(time.time() * 1000)", "result-changed"),
    "zone": (ISO, f"{ISO}[:-1]", "result-changed"),
    "expiry": (
        f"str({NOW} + datetime.timedelta(days=30))",
        f"str({NOW} + datetime.timedelta(seconds=1))",
        "result-changed",
    ),
    "epoch expiry": ("time.time() + 3600", "time.time() + 60", "result-changed"),
    "id": ("os.urandom(8).hex()", "'undefined'", "result-changed"),
    "id in prose": ("f'Made {os.urandom(8).hex()}.'", "'Made undefined.'", "result-changed"),
    "constant id": ("os.urandom(8).hex()", "'3f9a1c07be52d846'", "result-changed"),
    "duration in prose": ("'Length: 215000 ms'", "'Length: 215 ms'", "result-changed"),
    "range": ("random.random()", "random.random() * 100", "result-changed"),
    "emptied list": (ROWS, "[]", "result-changed"),
    "field in a random list": (ROWS, ROWS.replace(", 'kind': 'a'", ""), "result-field-gone"),
    "wrong at random": ("'abc'", "'abd' if random.random() < 0.3 else 'abc'", "result-changed"),
}
NOISY = f"""
_SESSION, _COIN, _WORDS = os.urandom(2).hex(), random.random() < 0.5, set("abc")
def clock(): return {{"at": {ISO}, "epoch": time.time(), "expires": int(time.time()) + 86400 * 30}}
def ids(): return {{"id": os.urandom(3).hex(), "session": _SESSION, os.urandom(4).hex(): 1}}
def order(): return {{"shuffled": random.sample(range(3), 3), "words": list(_WORDS), "coin": _COIN}}
def rows(): return [{{"n": n, "due": None if n % 2 else "soon"}} for n in random.sample(range(9), 3)]
def sized(): return {ROWS}
def measured(): return f"Found {{random.randint(0, 99)}} in {{random.expovariate(1):.2f}} ms"
def unreliable(): return 1 / random.randrange(4) > 0
"""


@pytest.fixture
def compare(compare):
    """These servers touch no file, and start faster without the sandbox."""
    return lambda old, new, *options: compare(old, new, "--no-sandbox", *options)


def answering(value):
    return f"def get(): return {{'value': {value}}}"


@pytest.mark.parametrize("name", SHAPES)
def test_another_shape_of_a_varying_value_is_one_finding(name, compare, small):
    before, after, rule = SHAPES[name]
    result = compare(small("old", answering(before)), small("new", answering(after)), "--calls=20")
    assert [(each["rule"], each["tool"]) for each in result.findings] == [(rule, "get")]
    assert result.findings[0]["path"].startswith("text.json.value")


def test_the_same_shapes_on_both_sides_are_no_finding(compare, small):
    values = ", ".join(f"'v{'x' * n}': {shapes[0]}" for n, shapes in enumerate(SHAPES.values()))
    source = f"def get(): return {{{values}}}"
    result = compare(small("old", source), small("new", source), "--calls=20")
    assert (result.code, result.findings) == (0, [])


@pytest.mark.lengthy
def test_a_noisy_server_agrees_with_itself(compare, small):
    result = compare(small("old", NOISY), small("new", NOISY), "--calls=60")
    assert (result.code, result.findings) == (0, [])
    assert "reset" not in " ".join(result.report["notes"])


@pytest.mark.parametrize(("before", "after", "code"), [(215000, 215, 1), (215000, 216000, 1), (3, 9, 0)])
def test_a_duration_is_data_unless_it_may_be_a_measurement(before, after, code, compare, small):
    old, new = (small(f"at{ms}", f"def song(): return {{'duration_ms': {ms}}}") for ms in (before, after))
    result = compare(old, new, "--calls=10")
    assert result.code == code
    assert [f"was {before}, and is now {after}" in each["message"] for each in result.findings] == [
        True
    ] * code


def test_the_case_of_a_changed_format_fails_only_on_the_new_server(compare, small, lockstep):
    old, new = (small(name, answering(value)) for name, value in zip("ab", SHAPES["zone"], strict=False))
    compare(old, new, "--calls=10", "--save=kept")
    played = ("check", "--only=cases", "--cases=kept", "--era=legacy", "--")
    assert [lockstep(*played, *server).code for server in (old, new)] == [0, 1]


FAILING = """
def _sometimes():
    assert random.random() >= {share}, "The pool is empty."
def one(): return _sometimes() or "one"
def two(word=""): return _sometimes() or word
"""


@pytest.mark.parametrize(("before", "after", "rules"), [(0, 0.3, ["call-now-fails"]), (0.3, 0.3, [])])
def test_failures_at_random_count_on_the_new_side_alone(before, after, rules, compare, small):
    old, new = small("old", FAILING.format(share=before)), small("new", FAILING.format(share=after))
    result = compare(old, new, "--calls=30")
    assert result.rules == rules
    assert "cannot be reset" not in " ".join(result.report["notes"])


@pytest.mark.parametrize(("balance", "rules"), [(0, ["result-changed"]), (100, [])])
def test_a_list_of_random_length_blinds_no_other_tool(balance, rules, compare, small):
    source = f"def feed(): return {ROWS}\ndef add_note(): return 'Saved.'\ndef balance(): return "
    result = compare(
        small("old", f"{source}[100]"), small("new", f"{source}[{balance}]"), "--calls=30", "--allow-all"
    )
    assert result.rules == rules
    assert "cannot be reset" not in " ".join(result.report["notes"])
