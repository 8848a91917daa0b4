import pytest

from kornia_sahomo import locate
from kornia_sahomo.geo.flight.simulate import simulate
from tests.sahomo.geo.flights import PLAN


@pytest.fixture(scope="session")
def flight(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("flight"), PLAN)


@pytest.fixture(scope="session")
def placed(flight, tmp_path_factory):
    """The flight on its DEM, and the folder of its results."""
    out = tmp_path_factory.mktemp("placed")
    return locate(flight.frames, flight.reference, out, flight.dem, mosaic=True, workers=1), out
