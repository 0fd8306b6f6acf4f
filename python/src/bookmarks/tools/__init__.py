"""One file a tool: its handler, then its name, description and schemas."""
