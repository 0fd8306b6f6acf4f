"""The code of a Python or Node server: which files are its own, what changed in them, and what a call ran."""
