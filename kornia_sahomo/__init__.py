"""SA-Homo for Kornia: homographies across large differences of scale and sensor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError

if TYPE_CHECKING:
    from kornia_sahomo.estimate import estimate_homography
    from kornia_sahomo.export import export_onnx
    from kornia_sahomo.geo.bands.result import Stack
    from kornia_sahomo.geo.bands.run import stack
    from kornia_sahomo.geo.location import Location
    from kornia_sahomo.geo.locator import Locator
    from kornia_sahomo.geo.run import locate
    from kornia_sahomo.geo.scenes.result import Coregistration
    from kornia_sahomo.geo.scenes.run import coregister
    from kornia_sahomo.matcher import SAHomoMatcher
    from kornia_sahomo.result import HomographyResult
    from kornia_sahomo.sahomo import SAHomo

__all__ = [
    "Coregistration",
    "HomographyResult",
    "InputError",
    "Location",
    "Locator",
    "SAHomo",
    "SAHomoConfig",
    "SAHomoMatcher",
    "Stack",
    "coregister",
    "estimate_homography",
    "export_onnx",
    "locate",
    "stack",
]

# Imported on first use, so that `sahomo --help` and messages about bad input do not wait for torch.
_HOMES = {
    "Coregistration": "geo.scenes.result",
    "HomographyResult": "result",
    "Location": "geo.location",
    "Locator": "geo.locator",
    "SAHomo": "sahomo",
    "SAHomoMatcher": "matcher",
    "Stack": "geo.bands.result",
    "coregister": "geo.scenes.run",
    "estimate_homography": "estimate",
    "export_onnx": "export",
    "locate": "geo.run",
    "stack": "geo.bands.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except AttributeError as error:  # `from ... import` would hide it behind "cannot import name".
        raise ImportError(f"{name} failed to load: {error}") from error


def __dir__() -> list[str]:
    return __all__
