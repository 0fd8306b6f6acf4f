"""What test.sh runs, on whichever Python it found. A generated repo has this file beside the loader."""

# isort: skip_file

import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Run by its path, so that it works from any folder.
sys.path[0] = str(ROOT)
# Container images set this to stay small. Here it would have some thirty processes each compile the engine.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def main() -> int:
    from mcp_lockstep.errors import LockstepError, report_os_error
    from mcp_lockstep.gate import print_utf8
    from mcp_lockstep.gate.conflicts import refuse_conflicts
    from mcp_lockstep.startup import collect_rarely
    from mcp_lockstep.toolchain.toolbox import enter_gate

    collect_rarely()
    print_utf8()
    try:
        refuse_conflicts(ROOT)
        enter_gate([__file__, *sys.argv[1:]])
        from mcp_lockstep.gate.script import run_script

        code = run_script(ROOT, sys.argv[1:])
        sys.stdout.flush()
    except LockstepError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        return report_os_error(error)
    return code


raise SystemExit(main())
