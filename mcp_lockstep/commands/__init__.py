"""One module a subcommand, each with `configure(parser)` and `run(args) -> int`.

A command that takes a server finds the words after `--` in `args.command`.
"""
