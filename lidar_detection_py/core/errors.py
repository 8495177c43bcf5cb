"""The error for bad input. Any other exception is a bug, and keeps its traceback."""


class InputError(ValueError):
    """A file, message, array or setting cannot be used. The text names the cause."""
