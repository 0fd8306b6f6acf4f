import pytest

from mcp_lockstep.driver.error_text import ReportedFailure, is_disguised_failure


@pytest.mark.parametrize(
    ("text", "internal"),
    [
        ("Error calling tool 'divide': float division by zero", True),
        ("Error executing tool divide: integer division or modulo by zero", True),
        ("Error calling tool 'get': 'title'", True),
        ("Error calling tool 'get'", True),
        ("Error calling tool 'top': max() arg is an empty sequence", True),
        ("Error calling tool 'day': day is out of range for month", True),
        ("Do not know how to serialize a BigInt", True),
        ("Error calling tool 'divide': Cannot divide by zero", False),
        ("Error calling tool 'get': note 7 not found", False),
        ("Error calling tool 'pay': Insufficient funds", False),
        ("Division by zero is undefined.", False),
    ],
)
def test_a_bug_is_told_from_a_refusal_inside_a_frameworks_wrapping(text, internal):
    assert ReportedFailure(text).is_internal == internal


@pytest.mark.parametrize(
    ("text", "passed_off"),
    [
        ("Error: File not found", True),
        ("\u274c Error: gone", True),
        ("An unexpected error occurred: gone", True),
        ("Failed to open the file", True),
        ("FileNotFoundError: a.txt", True),
        ('{"success": false, "message": "Gone"}', True),
        ('{"error": "Gone"}', True),
        ('{"ok": false, "error": "Gone", "id": 1, "took": 2}', True),
        ("Errors: 0, warnings: 2", False),
        ("No errors were found.", False),
        ("Error handling is described in chapter 3.", False),
        ('{"error": null, "rows": []}', False),
        ('{"valid": false, "error": "A bracket is missing"}', False),
        ('{"ok": false, "problems": ["The disk is full"]}', False),
    ],
)
def test_a_success_that_reports_a_failure_is_told_from_one_that_speaks_of_errors(text, passed_off):
    result = {"content": [{"type": "text", "text": text}]}
    assert is_disguised_failure({"result": result}) == passed_off
    assert not is_disguised_failure({"result": {**result, "isError": True}})


@pytest.mark.parametrize(
    ("text", "disowned"),
    [
        ("Unknown tool: find", True),
        ("MCP error -32602: Tool find not found", True),
        ("Tool 'find' does not exist.", True),
        ("Tool not found: find", True),
        ("Error: Unknown tool", True),
        ("Unknown tool: finder", False),
        ("Unknown tool: find.sh", False),
        ("Error executing tool find: not found", False),
        ("Error calling tool 'find': tool lockstep not found", False),
    ],
)
def test_only_a_denial_of_the_very_name_disowns_it(text, disowned):
    assert ReportedFailure(text).disowns("tool", "find") == disowned
