"""Comparing behaviour: the same calls on two servers, from the same state."""
