import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import geometry
from kornia_sahomo.geo.dense import warp as warps
from kornia_sahomo.geo.dense.field import Split, fit
from kornia_sahomo.geo.dense.refine import refine
from kornia_sahomo.geo.dense.resample import as_stored, resampled
from kornia_sahomo.geo.dense.ties import Ties, _gradients, correlate
from kornia_sahomo.geo.dense.warp import Grid, Octaves, projective
from kornia_sahomo.io.raster import Box, Raster
from tests.sahomo.geo.bent import band, bent, noise, wave
from tests.sahomo.geo.rasters import write_raster


@pytest.fixture
def raster(tmp_path):
    def opened(image, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.tif"
        return Raster(write_raster(path, image, **options), None, 1 << 30, collar=False)

    return opened


def refined(raster, moving):
    fixed = Octaves(raster(band("red")))
    return refine(fixed, Octaves(raster(moving)), fixed.raster.whole, projective(np.eye(3)))


def test_scores_are_the_mean_squared_correlation_of_blocks():
    fixed, moving = np.random.default_rng(0).normal(size=(2, 32, 40)).astype(np.float32)
    first, second = _gradients(fixed), _gradients(moving)

    def block(x, y):  # at a shift of one right and two up
        a, b = first[:, y : y + 4, x : x + 4], second[:, y - 2 : y + 2, x + 1 : x + 5]
        return (a * b).sum() ** 2 / (a * a).sum() / (b * b).sum()

    expected = np.mean([block(x, y) for x in (24, 28) for y in (16, 20)])
    assert correlate(fixed, moving, 8, 2, 8)[1, 2, 3] == pytest.approx(expected, rel=1e-4)


@given(st.integers(1, 40), st.integers(1, 90), st.lists(st.floats(-2, 2), min_size=6, max_size=6))
def test_a_warp_holds_an_affine_map_exactly_within_its_grid_and_beyond(spacing, side, entries):
    matrix, x = np.reshape([*entries, 0, 0, 1], (3, 3)), np.linspace(-50, 200, 23)
    warp = projective(matrix)(Grid(Box(8, 16, 8 + side, 80), spacing))
    expected = np.einsum("ij,jrc->irc", matrix[:2], [*np.meshgrid(x, x), np.ones((23, 23))])
    np.testing.assert_allclose(warp.at(x, x), expected, atol=1e-8)
    np.testing.assert_allclose(warp.jacobian, matrix[:2, :2], atol=1e-9)


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("none", lambda x, y: (0 * x, 0 * y)),
        ("shift", lambda x, y: (0 * x + 0.4, 0 * y - 0.2)),
        ("affine", lambda x, y: (y / 50, 1 - x / 60)),
        ("field", lambda x, y: (np.sin(y / 6), np.cos(x / 8))),
    ],
)
def test_the_simplest_model_is_taken_in_spite_of_outliers(model, truth):
    rng, true = np.random.default_rng(1), np.array(truth(*np.indices((48, 56))[::-1]), float)
    shifts = np.where(
        rng.random((48, 56)) < 0.2, rng.uniform(-2, 2, true.shape), rng.normal(0, 0.2, true.shape)
    )
    information = np.broadcast_to(25 * np.eye(2, dtype=np.float32)[..., None, None], (2, 2, 48, 56))
    ties = Ties(np.float32(true + shifts), information, np.ones((48, 56), np.float32))
    found = fit(ties, Split.of((48, 56), False), 0 * true, 0)
    assert found.model == model and np.hypot(*(found.shifts - true)).mean() < 0.07


@pytest.mark.parametrize("degrees", [3, 8, 13, 18])
def test_a_turn_is_followed_everywhere_or_refused(raster, degrees):
    turn = geometry.turning(degrees, (512, 512))
    found = refined(
        raster, cv2.warpPerspective(np.float32(band("infrared")), turn, (512, 512), borderValue=np.nan)
    )
    assert found or degrees > 8
    assert not found or abs(found.warp.places - projective(turn)(found.warp.grid).places).max() < 0.5


@pytest.mark.parametrize("other", [noise(0), band("infrared")[::-1], np.full((512, 512), 7, np.uint16)])
def test_unrelated_images_are_refused(raster, other):
    assert refined(raster, other) is None


def error_among_crops(raster, pattern):
    """Or None, if refused. The plants' contrast is reversed between the bands, and the leaves' is not."""
    rng, (y, x) = np.random.default_rng(0), np.indices((600, 800))
    growth, leaves = (cv2.GaussianBlur(rng.normal(size=x.shape), (0, 0), sigma) for sigma in (2, 1))
    plants = 1 / (1 + np.exp(-4 * (pattern(x + 0.28 * y, y - 0.28 * x) + growth)))
    blue, infrared = (np.float32((100 + gain * plants) * (1 + leaves / 3)) for gain in (-70, 100))
    fixed = Octaves(raster(blue))
    moving = Octaves(raster(bent(infrared, lambda x, y: (y / 90 + 19, -37 - x / 90))))
    if found := refine(fixed, moving, fixed.raster.whole, projective(np.eye(3)), parallax=True):
        x, y = found.warp.places
        return np.median(np.hypot(*np.array([x + y / 90 + 19, y - 37 - x / 90]) - found.warp.grid.nodes))


def test_an_orchard_is_not_placed_a_row_out(raster):
    assert error_among_crops(raster, lambda u, v: np.sin(u / 4) + np.sin(v / 4)) < 0.2


@pytest.mark.parametrize("frequency", [0.6, 0.9])
def test_fine_crop_rows_are_placed_or_refused_and_never_slid(raster, frequency):
    error = error_among_crops(raster, lambda u, v: np.sin(frequency * u))
    assert error is None or error < 1.5


def test_a_field_stays_calm_over_a_wide_sea(raster):
    def gentle(x, y):
        return 0.7 * np.sin(y / 40) + 3, 0.7 * np.cos(x / 40) - 2

    moving = bent(band("infrared"), gentle)
    moving[:, 220:] = noise(0)[:, 220:]
    found = refined(raster, moving)
    away = np.hypot(*(found.warp.places - found.warp.grid.nodes + np.reshape([3, -2], (2, 1, 1))))
    assert found.model == "field" and away.max() < 2.5


def test_octaves_too_large_to_keep_give_the_same_answer(raster, monkeypatch):
    kept = refined(raster, moving := bent(band("infrared"), wave))
    monkeypatch.setattr(warps, "HELD_SIDE", 256)
    np.testing.assert_allclose(refined(raster, moving).warp.places, kept.warp.places, atol=0.01)


def test_gaps_neither_grow_nor_bleed(raster):
    image = np.full((40, 40), 500, np.uint16)
    image[10:20, 10:20] = 0
    source = raster(image, nodata=0)
    (values,) = resampled(
        source, projective(geometry.translation(2.3, 0.2))(Grid.coarse(source.whole)), source.whole
    )
    assert np.isnan(values).sum() == 100 + 2 * 40 and np.isnan(values[10:20, 8:18]).all()
    np.testing.assert_allclose(values[np.isfinite(values)], 500, rtol=1e-5)


def test_a_finer_raster_is_averaged_and_not_aliased(raster):
    stripes, box = raster(np.tile(np.uint8([0, 0, 240]), (120, 40))), Box(0, 0, 40, 40)
    np.testing.assert_allclose(
        resampled(stripes, projective(geometry.scaling(3))(Grid.coarse(box)), box), 80, atol=0.1
    )


def test_overshoot_is_clipped_and_never_passes_for_nodata():
    values = np.float32([-3, 0.2, 254.6, 300, np.nan])
    assert as_stored(values, np.dtype("uint8"), 0).tolist() == [1, 1, 255, 255, 0]
    assert as_stored(values, np.dtype("uint8"), 255).tolist() == [0, 0, 254, 254, 255]
