"""A-KPConv for PyG, and A-Predator, which registers multibeam sonar submaps at low overlap."""

import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tp3d_apredator.numba_cache import ensure_cache_folder

if TYPE_CHECKING:
    from tp3d_apredator.config import APredatorConfig
    from tp3d_apredator.errors import InputError
    from tp3d_apredator.models.apredator import APredator
    from tp3d_apredator.nn import AKPConv, KPConv
    from tp3d_apredator.registration import Registration, register
    from tp3d_apredator.survey.adjustment import adjust
    from tp3d_apredator.survey.findings import Adjustment

__all__ = [
    "AKPConv",
    "APredator",
    "APredatorConfig",
    "Adjustment",
    "InputError",
    "KPConv",
    "Registration",
    "adjust",
    "register",
]

# Importing torch takes seconds, which `apredator --help` and a mistyped path should not wait for.
_HOMES = {
    "AKPConv": "nn",
    "APredator": "models.apredator",
    "APredatorConfig": "config",
    "Adjustment": "survey.findings",
    "InputError": "errors",
    "KPConv": "nn",
    "Registration": "registration",
    "adjust": "survey.adjustment",
    "register": "registration",
}

ensure_cache_folder()
# PyG causes this as it loads, whichever module imports it first, and no user can mend it.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except AttributeError as error:  # `from ... import` would hide it behind "cannot import name".
        raise ImportError(f"{name} failed to load: {error}") from error
