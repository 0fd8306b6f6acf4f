"""The files that `init` gives to an existing server. These modules make their text, and write nothing."""
