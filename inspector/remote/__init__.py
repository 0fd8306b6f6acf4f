"""The `conformance` and `smoke` sessions, for servers that are reached over HTTP."""
