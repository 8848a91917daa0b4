import numpy as np

from tests.apredator.seabeds import hills, survey
from tp3d_apredator.geometry.surface import fit_surface
from tp3d_apredator.survey.frontend.ripples import without_ripples


def test_roll_and_heave_go_but_the_tide_stays():
    ping, y = np.mgrid[2:88, 5:195:2].reshape(2, -1).astype(float)
    seabed = hills(ping, y) - 50
    ripples = 0.3 * np.sin(ping / 2) + 0.005 * (y - 100) * np.sin(ping / 3)
    points = np.column_stack([ping, y, seabed + ripples + 1.5])
    levelled = without_ripples(points, ping, fit_surface(survey(count=40_000, noise=0.01), 1.5), 30)
    left = levelled[:, 2] - seabed
    assert left.std() < ripples.std() / 5 and abs(left.mean() - 1.5) < 0.03
