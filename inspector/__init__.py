"""The checks that drive the official tools, which share no code with our suites."""
