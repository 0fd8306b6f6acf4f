"""The files that `init` gives to an existing server. Each module makes the text of one, and writes nothing."""
