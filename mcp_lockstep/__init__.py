"""A test gate for MCP servers.

The command line is the interface. Of the Python modules only `mcp_lockstep.pytest_plugin` is
public; the others may change in any release.
"""

__version__ = "0.1.0"
