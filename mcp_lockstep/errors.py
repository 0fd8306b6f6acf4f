"""The failures that stop a run before it can give a verdict, each with its exit code."""

import os
import sys


class LockstepError(Exception):
    """An error whose message is shown to the user in place of a traceback."""

    exit_code = 2

    def __init__(self, message: str, *, server: str | None = None) -> None:
        super().__init__(message)
        self.server = server
        """The name of the server that is at fault, by which the gate groups the failures that follow."""


class InputError(LockstepError):
    """Bad usage or a bad file. The message names the file, the place and the cause."""


class ServerError(LockstepError):
    """The server did not start or answer. The message ends with the end of its stderr."""

    exit_code = 3


def report_os_error(error: OSError) -> int:
    """Print a failure such as a full disk in place of a traceback, and return the exit code."""
    reader_left = isinstance(error, BrokenPipeError)  # As after `| head`.
    for stream, text in ((sys.stdout, ""), (sys.stderr, "" if reader_left else f"error: {error}\n")):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            # Otherwise Python fails again, as it flushes on exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 141 if reader_left else LockstepError.exit_code
