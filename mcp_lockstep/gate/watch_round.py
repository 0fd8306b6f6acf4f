"""One round of `--watch`. It waits for its order in a file, and writes its result beside that.

Before any session starts, it runs the cases that are nearest to the save, on one start of the server.
"""

import os
import pickle
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Final

from mcp_lockstep.startup import lasting_imports

with lasting_imports():
    from mcp_lockstep.cases.case import Case
    from mcp_lockstep.cases.case_files import can_run, load_cases, select
    from mcp_lockstep.checks.cases import check_cases
    from mcp_lockstep.config import FILE_NAME, Config, load_config
    from mcp_lockstep.config.servers import Server
    from mcp_lockstep.contract.contract_files import contract_from_lists
    from mcp_lockstep.eras import selected_eras
    from mcp_lockstep.errors import LockstepError
    from mcp_lockstep.findings import Report
    from mcp_lockstep.gate.runner import run_gate
    from mcp_lockstep.gate.summary import say
    from mcp_lockstep.launch.cleanup import interrupt_on_termination
    from mcp_lockstep.reports import emit, print_error
    from mcp_lockstep.reports.policy import apply_policy
    from mcp_lockstep.secrets import register_config
    from mcp_lockstep.toolchain.installs import RUN_VARIABLE, prepared

_POLL_SECONDS: Final = 0.01
_SEARCHED_BYTES: Final = 1 << 20


def main(file: Path) -> None:
    while not file.exists():
        time.sleep(_POLL_SECONDS)
    order, saved, unchecked, failed = pickle.loads(bytes.fromhex(file.read_text("ascii")))
    root = Path.cwd()
    config = load_config(root / FILE_NAME)
    register_config(config)
    os.environ[RUN_VARIABLE] = os.urandom(8).hex()
    if order.sessions or all(
        _nearest_cases_pass(server, saved, config) for server in config.servers.values()
    ):
        file.with_suffix(".result").write_bytes(pickle.dumps(run_gate(root, order, unchecked, failed)))


def _nearest_cases_pass(server: Server, saved: Collection[Path], config: Config) -> bool:
    began, config = time.monotonic(), config.for_server(server)
    sources = [file for file in saved if file.is_relative_to(server.cwd)]
    touched = sources or any(file.is_relative_to(config.cases) for file in saved)
    era = next((era for era in server.eras if era in selected_eras(server.eras)), None)
    if server.url or not (touched and era and config.cases.exists()):
        return True
    loaded = load_cases(config.cases, config.servers, config.identities)
    quick = select(loaded, config, config.servers.values(), tags=[], skip_tags=["slow"])
    cases = _nearest(
        [case for case in quick if can_run(case, server, era, server.transports[0], config)], saved
    )
    if not cases:
        return True
    # With an empty contract, each case asks the running server for its lists.
    found = check_cases(prepared(server, config), era, contract_from_lists({}), cases, config)
    report = Report("cases", apply_policy(found, config)[0])
    verdict = f"{'FAIL' if report.failed else 'ok':<4} {time.monotonic() - began:5.1f}s"
    say(f"{verdict}  {len(cases)} case{'s' * (len(cases) > 1)} on {server.name} ({era})")
    return not (report.failed and emit(report, "text"))


def _nearest(cases: Sequence[Case], saved: Collection[Path]) -> Sequence[Case]:
    """The cases in a saved file, or else those whose last tool or prompt is named in a saved file."""
    if own := [case for case in cases if Path(case.file).absolute() in saved]:
        return own
    texts = [file.read_bytes() for file in saved if file.is_file() and file.stat().st_size < _SEARCHED_BYTES]
    return [
        case for case in cases if any(os.fsencode(case.steps[-1].target) in text for text in texts)
    ] or cases


if __name__ == "__main__":
    interrupt_on_termination()
    try:
        main(Path(sys.argv[1]))
    except LockstepError as error:
        print_error(error, "text")
    except KeyboardInterrupt:
        sys.exit(130)
