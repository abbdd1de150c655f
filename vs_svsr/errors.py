"""The exception for errors that are reported to the user without a traceback."""


class SvsrError(ValueError):
    """Invalid input. The message is one sentence that gives the cause and then, after a semicolon, the remedy."""
