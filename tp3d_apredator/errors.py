"""The one error that means "fix your input"."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A file, array or option cannot be used. The message is one line for the user."""


class TooSparse(InputError):
    """A cloud gives no surface on some grid. A search goes on with its others."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        advice = f"run `pip install '.[{extra}]'` in the project's folder"
        raise InputError(f"{module} is missing; it comes with the `{extra}` extra: {advice}") from error
