"""Turning real calls into cases: the proxies that a host starts, and what `record` and `call` write."""
