"""One server in one era, and what every suite demands of its handshake and its lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from mcp_lockstep.cases.case import RECORDED, Case
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract, refuse_unknown_tools
from mcp_lockstep.contract.model import Contract, Entry, is_read_only, key_of
from mcp_lockstep.documents import display
from mcp_lockstep.eras import REVISIONS, Era
from mcp_lockstep.errors import LockstepError, ServerError
from mcp_lockstep.suites.contract_outline import ADVICE, outline_differences


@dataclass(frozen=True)
class ServerInEra:
    config: Config
    server: Server
    era: Era

    def why_unsafe(self, case: Case, *, bare: bool = False) -> str | None:
        """Why a suite must not make the case's calls, if one of them could change real data."""
        recorded = RECORDED in case.tags
        if self.server.declares_state or self.server.sandbox is None or not (bare or recorded):
            return None
        tools = load_contract(self.config.contract).by_key("tools") if self.config.contract.exists() else {}
        if not case.may_write(lambda name: is_read_only(tools.get(name, {}))):
            return None
        if recorded:
            return "its recorded writes are left to `mcp-lockstep check`, which closes the network for them"
        return "it may write, and only the gate runs this suite in a sandbox: use `bash test.sh`"

    def require_era(self, revisions: Sequence[str]) -> None:
        if not set(revisions) & set(REVISIONS[self.era]):
            spoken = ", ".join(revisions) or "no revision"
            raise ServerError(f"{self.server.name} was asked for the {self.era} era, but speaks {spoken}")

    def require_contract(self, contract: Contract, listed: Mapping[str, Sequence[Entry]]) -> None:
        refuse_unknown_tools(self.config, [contract])
        if contract.pinned:
            listed = {"tools": [tool for tool in listed["tools"] if key_of("tools", tool) in contract.pinned]}
        offered = partial(self.config.offers, self.server.name)
        if differences := outline_differences(contract, listed, offered):
            heading = f"{self.server.name} ({self.era}) differs from {display(self.config.contract)}"
            raise LockstepError("\n  ".join([heading, *differences]) + f"\n{ADVICE}")
