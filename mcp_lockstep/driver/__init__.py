"""What the groups of checks share: starting a server, calling it, and the rules on any answer."""
