from mcp_lockstep.cli import main

raise SystemExit(main())
