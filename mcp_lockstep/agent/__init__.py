"""Agent scenarios: a model uses the real server, and is scored on what it does, never on what it says."""
