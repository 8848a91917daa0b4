from unittest.mock import patch

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st

from kornia_sahomo import InputError, Locator
from kornia_sahomo.io.raster import Box, Raster, shrunk
from kornia_sahomo.models.descriptor import PATCH
from kornia_sahomo.search.retrieval import SPACING, UNIT
from tests.sahomo.geo.rasters import ground, write_raster


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([1, 2, 4, 8]), st.floats(0, 1))
def test_shrinking_is_the_mean_of_what_is_shown(height, width, factor, share):
    rng = np.random.default_rng(0)
    grey = np.where(rng.random((height, width)) < share, np.nan, rng.random((height, width))).astype(
        np.float32
    )
    with patch("kornia_sahomo.io.raster._STRIP_PIXELS", 100):
        small = shrunk(grey, factor)
    assert small.shape == (height // factor, width // factor)
    for row, column in np.ndindex(small.shape):
        square = grey[row * factor :, column * factor :][:factor, :factor]
        wanted = np.nanmean(square) if np.isfinite(square).mean() >= 0.5 else np.nan
        assert small[row, column] == pytest.approx(wanted, abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("box", [Box(0, 0, 2301, 800), Box(1990, 333, 2280, 700)])
def test_each_descriptor_is_of_the_patch_where_its_octave_says(tmp_path, box):
    image = np.tile(ground()[..., 1], 3)[:, :2301] | 1
    index = Locator(write_raster(tmp_path / "map.tif", image)).index
    octaves = index.octaves(box)
    assert len(octaves) >= 3
    for level, (descriptors, reference_from_octave) in enumerate(octaves):
        shrink = 2**level
        left, top = (reference_from_octave @ [-0.5, -0.5, 1] + 0.5)[:2].astype(int)
        grey = shrunk(image[top : box.bottom, left : box.right] / np.float32(255), shrink)
        with torch.no_grad():
            wanted = index.descriptor(torch.from_numpy(grey)[None, None], SPACING)[0].numpy()
        assert descriptors.shape == wanted.shape and min(grey.shape) >= PATCH
        assert np.percentile((descriptors * wanted).sum(axis=-1) / UNIT, 1) > 0.9


def test_a_palette_is_looked_up(tmp_path):
    path = write_raster(tmp_path / "map.tif", np.array([[1, 2], [3, 1]], np.uint8), photometric="palette")
    with rasterio.open(path, "r+") as out:
        out.write_colormap(1, {1: (200, 200, 200), 2: (10, 10, 10), 3: (90, 90, 90)})
    np.testing.assert_allclose(Raster(path, None, 4).read(Box(0, 0, 2, 2)), [[200, 10], [90, 200]], rtol=1e-5)
    with pytest.raises(InputError, match="more than 3 pixels"):
        Raster(path, None, 3)
