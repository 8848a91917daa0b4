"""The one exception that means "the caller can fix this"."""

from importlib.util import find_spec


class InputError(ValueError):
    """Bad input. The message is one line that names the cause."""


def require_extra(extra: str, module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the `{extra}` extra: run `pip install '.[{extra}]'` in the project's folder"
        )
