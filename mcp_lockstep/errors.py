"""The failures that stop a run before it can give a verdict, each with its exit code."""


class LockstepError(Exception):
    """Its message is shown to the user in place of a traceback."""

    exit_code = 2


class InputError(LockstepError):
    """Bad usage or a bad file. The message names the file, the place and the cause."""


class ServerError(LockstepError):
    """The server did not start or answer. The message ends with the end of its stderr."""

    exit_code = 3
