"""What the pytest plugin, the TypeScript runner and the Inspector checks share."""
