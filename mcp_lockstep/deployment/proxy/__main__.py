import sys

from mcp_lockstep.deployment import run_session
from mcp_lockstep.deployment.proxy.session import proxy

sys.exit(run_session(proxy))
