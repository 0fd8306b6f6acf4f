"""The cases group: running the cases over the raw client."""
