"""What all of a run's jobs share: the reference, the DEM, the network and the limits of the search."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from kornia_sahomo.geo import RADIUS
from kornia_sahomo.geo.camera import Camera
from kornia_sahomo.geo.earth import Ground
from kornia_sahomo.geo.reference import Reference
from kornia_sahomo.geo.terrain import Dem, Surface
from kornia_sahomo.io.remote import Url

if TYPE_CHECKING:
    from kornia_sahomo.geo.map_search import MapSearch
    from kornia_sahomo.sahomo import SAHomo


@dataclass
class Site:
    """It pickles as the names of its files, which each worker opens once."""

    reference: Reference
    dem: Dem | None = None
    model: SAHomo | Path | None = None
    near: tuple[float, float] | None = None
    radius: float = RADIUS
    progress: Callable[[list], Iterable] = iter
    run: str = field(default_factory=lambda: uuid4().hex)  # a cluster's workers outlive the files' contents

    @cached_property
    def search(self) -> MapSearch:
        from kornia_sahomo.geo.map_search import MapSearch  # torch takes seconds to import
        from kornia_sahomo.sahomo import SAHomo

        model = SAHomo.from_pretrained(self.model) if isinstance(self.model, Path) else self.model
        return MapSearch(self.reference, model, self.progress)

    def confined(self, near: tuple[float, float] | None, radius: float) -> Site:
        """With the same network and index."""
        self.reference.check_position(near, radius)
        site = replace(self, near=near, radius=radius)
        site.search = self.search
        return site

    def surface_under(self, camera: Camera, ground: Ground) -> Surface:
        return self.dem.under(camera, ground) if self.dem else Surface()

    def __reduce__(self) -> tuple[Any, ...]:
        paths = [x and x.path for x in (self.reference, self.dem)]
        reference, dem = (x.absolute() if isinstance(x, Path) else x for x in paths)
        near = self.near and tuple(self.near)
        return _opened, (reference, tuple(self.reference.bands), dem, self.model, near, self.radius, self.run)


@lru_cache(1)
def _opened(
    reference: Path | Url,
    bands: tuple[int, ...],
    dem: Path | None,
    model: Path | None,
    near: tuple[float, float] | None,
    radius: float,
    run: str,
) -> Site:
    return Site(Reference(reference, bands), Dem(dem) if dem else None, model, near, radius, run=run)
