"""What `init` finds out about an existing server, and the files that it writes for it."""
