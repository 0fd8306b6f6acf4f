"""Running a server so that it harms nothing: bubblewrap gives it files, processes and a network of its own.

`policy` decides what a server gets, and `session` runs one command that way.
"""
