"""Stand-ins, on loopback, for what a remote server depends on: a token issuer and an upstream service."""
