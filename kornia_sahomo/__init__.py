"""SA-Homo for Kornia: homographies across large differences of scale and sensor."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kornia_sahomo.config import SAHomoConfig
from kornia_sahomo.errors import InputError, require_extra

if TYPE_CHECKING:
    from kornia_sahomo.estimate import estimate_homography
    from kornia_sahomo.export import export_onnx
    from kornia_sahomo.geo.location import Location
    from kornia_sahomo.geo.locator import Locator as Locator
    from kornia_sahomo.geo.run import locate as locate
    from kornia_sahomo.matcher import SAHomoMatcher
    from kornia_sahomo.result import HomographyResult
    from kornia_sahomo.sahomo import SAHomo

__all__ = [
    "HomographyResult",
    "InputError",
    "Location",
    "SAHomo",
    "SAHomoConfig",
    "SAHomoMatcher",
    "estimate_homography",
    "export_onnx",
]
_NEED_RASTERIO = ["Locator", "locate"]  # so `import *` leaves them out

# Imported on first use, so that `sahomo --help` and messages about bad input do not wait for torch.
_HOMES = {
    "HomographyResult": "result",
    "Location": "geo.location",
    "Locator": "geo.locator",
    "SAHomo": "sahomo",
    "SAHomoMatcher": "matcher",
    "estimate_homography": "estimate",
    "export_onnx": "export",
    "locate": "geo.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _NEED_RASTERIO:
        require_extra("geo", "rasterio", "placing frames")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__ + _NEED_RASTERIO
