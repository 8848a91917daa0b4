"""The one exception that means "the caller can fix this"."""


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""
