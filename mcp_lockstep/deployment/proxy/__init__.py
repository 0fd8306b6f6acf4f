"""The `proxy` session: the repo's own nginx file, run on loopback in front of two replicas."""
