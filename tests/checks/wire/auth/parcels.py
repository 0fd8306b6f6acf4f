"""A repo around parcel_server.py."""

import json
import sys
from pathlib import Path

from mcp_lockstep import documents
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.checks.cases import check_cases
from mcp_lockstep.config import load_config
from mcp_lockstep.contract.contract_files import contract_from_lists

SCRIPT = Path(__file__).with_name("parcel_server.py")
CELLS = [(era, transport) for era in ("legacy", "modern") for transport in ("stdio", "http")]
CONTRACT = contract_from_lists(
    {
        "tools": [
            {"name": f"{verb}", "inputSchema": {"type": "object"}}
            for verb in ("list_parcels", "add_parcel", "ship_parcel")
        ]
    }
)
IDENTITIES = {
    "ann": {"scopes": ["read", "write"]},
    "ben": {"scopes": ["read", "write"]},
    "viewer": {"subject": "ann", "scopes": ["read"], "contract": "contract/viewer.json"},
}


def repo(folder, *faults, without=(), **settings):
    server = {
        "command": [sys.executable, str(SCRIPT), *faults],
        "env": {"LEDGER": "{scratch}/ledger.json"},
        "restart": False,
        "http": {"env": {"PORT": "{port}"}},
        "auth": {
            "env": {"ISSUER": "{issuer}", "JWKS": "{jwks_url}", "AUDIENCE": "{audience}"},
            "scopes": ["read"],
        },
        "upstream": {"env": {"CARRIER": "{upstream}/shipments", "DEADLINE": "120"}},
    }
    server = {key: value for key, value in server.items() if key not in without}
    content = {
        "eras": ["legacy", "modern"],
        "servers": {"parcels": server},
        "identities": IDENTITIES,
        **settings,
    }
    (folder / "lockstep.yml").write_text(json.dumps(content))
    return load_config(folder / "lockstep.yml")


def cases(text):
    return cases_from_document(documents.parse(text.encode(), "cases.yml"))


def play(config, text, era="modern", transport="http"):
    return check_cases(config.servers["parcels"], era, CONTRACT, cases(text), config, transport)


def rules(findings):
    return [finding.rule for finding in findings]
