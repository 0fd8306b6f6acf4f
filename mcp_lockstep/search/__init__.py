"""Seeded sequences of calls, in which what one call returned feeds the next."""
