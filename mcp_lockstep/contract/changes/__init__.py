"""The parts of `contract.diff`: what changed between two versions of one schema, and how to say it."""
