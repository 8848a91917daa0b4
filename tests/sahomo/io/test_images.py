import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from kornia_sahomo import InputError
from kornia_sahomo.grey import to_grey
from kornia_sahomo.io.files import whole_file
from kornia_sahomo.io.images import read_picture
from tests.sahomo.geo.rasters import write_raster
from tests.sahomo.scenes import photo

RGB = photo("chelsea")[:120, :160].copy()
FORMS = {
    "float": RGB / 255,
    "12 bits in 16": RGB.astype(np.uint16) * 16,
    "signed": RGB.astype(np.int32) - 500,
    "kelvin": RGB / 50 + 290,
    "far from zero": RGB + 1e12,
    "tiny": RGB * 1e-60,
    "alpha": np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]),
    "fortran": np.asfortranarray(RGB),
    "reversed strides": RGB[..., ::-1].copy()[..., ::-1],
    "big-endian": RGB.astype(">u2"),
    "tensor": (torch.from_numpy(RGB).permute(2, 0, 1) / 255).requires_grad_(),
    "bfloat16 tensor": torch.from_numpy(RGB).permute(2, 0, 1).bfloat16(),
    "pillow": Image.fromarray(RGB),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_image_gives_the_same_grey(form):
    np.testing.assert_allclose(to_grey(*read_picture(FORMS[form])), to_grey(RGB), atol=0.012)


def test_files_are_rgb_upright_and_at_full_depth(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "Ålesund 1.JPG", exif=exif, quality=98, subsampling=0)
    assert np.abs(read_picture(tmp_path / "Ålesund 1.JPG").pixels.astype(int) - RGB).mean() < 2
    deep = RGB[..., 0].astype(np.uint16) + 20_000
    cv2.imwrite(str(tmp_path / "thermal.tif"), deep)
    np.testing.assert_array_equal(read_picture(str(tmp_path / "thermal.tif")).pixels, deep)


def test_gaps_are_filled_without_touching_the_callers_array():
    image = RGB[..., 0].astype(np.float32)
    image[:20] = np.nan
    assert np.isfinite(to_grey(*read_picture(image))).all()
    assert np.isnan(image[:20]).all()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_turned_as_pillow_turns_it(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path, exif=exif)
    with Image.open(path) as stored:
        upright = np.asarray(ImageOps.exif_transpose(stored), int)
    assert np.abs(read_picture(path).pixels - upright).mean() < 1


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "f4"])
@pytest.mark.parametrize(
    "options", [{"interleave": "band"}, {"compress": "zstd", "bigtiff": "yes"}, {"nodata": 251}]
)
def test_tiffs_keep_their_values_and_a_fourth_band_changes_nothing(tmp_path, dtype, options):
    bands = np.dstack([RGB, RGB[::-1, :, 0] | 1]).astype(dtype)
    bands[:10] = 251
    pixels, shown = read_picture(write_raster(tmp_path / "a.tif", bands, **options))
    np.testing.assert_array_equal(pixels, bands[..., :3], strict=True)
    assert (shown.sum(axis=0) == 110).all() if "nodata" in options else shown is None


def test_a_vrt_may_mix_number_types(tmp_path):
    write_raster(tmp_path / "a.tif", RGB)
    source = '<SourceFilename relativeToVRT="1">a.tif</SourceFilename><SourceBand>{}</SourceBand>'
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}"><SimpleSource>{source.format(band)}</SimpleSource></VRTRasterBand>'
        for band, kind in enumerate(("Byte", "Float32", "UInt16"), 1)
    )
    (tmp_path / "a.vrt").write_text(f'<VRTDataset rasterXSize="160" rasterYSize="120">{bands}</VRTDataset>')
    np.testing.assert_array_equal(read_picture(tmp_path / "a.vrt").pixels, RGB)


def test_a_palette_gives_colours_and_not_indices(tmp_path):
    indexed = Image.fromarray(RGB).quantize()
    indexed.save(tmp_path / "palette.png")
    for image in (indexed, tmp_path / "palette.png"):
        np.testing.assert_array_equal(read_picture(image).pixels, indexed.convert("RGB"))


def test_every_way_to_mark_a_gap_gives_the_same_gap(tmp_path):
    shown = np.ones(RGB.shape[:2], bool)
    shown[10:50, 30:] = False
    rgba = np.dstack([RGB, shown * np.uint8(255)])
    Image.fromarray(rgba).save(tmp_path / "alpha.png")
    Image.fromarray(shown).save(tmp_path / "mask.png")
    marked = [
        rgba,
        tmp_path / "alpha.png",
        Image.fromarray(rgba).convert("LA"),
        np.where(shown[..., None], RGB, np.nan),
        np.where(shown, RGB[..., 0], -np.inf),
        np.ma.masked_array(RGB[..., 0], ~shown),
    ]
    masks = [shown, shown * 0.5, torch.from_numpy(shown), tmp_path / "mask.png"]
    for picture in [*map(read_picture, marked), *(read_picture(RGB, mask=mask) for mask in masks)]:
        np.testing.assert_array_equal(picture.shown, shown)


def test_what_lies_in_a_gap_does_not_matter():
    shown = np.tri(*RGB.shape[:2], 40, bool)
    greys = (to_grey(np.where(shown, RGB[..., 0], np.float32(junk)), shown) for junk in (0, -9999))
    np.testing.assert_array_equal(*greys)


def test_a_mask_of_another_size_is_bad_input():
    with pytest.raises(InputError, match=r"mask must be \(120, 160\)"):
        read_picture(RGB, mask=np.ones((160, 120)))


@pytest.mark.parametrize(
    "image",
    [
        None,
        np.zeros(5),
        np.zeros((3, 64, 64)),
        np.zeros((0, 9)),
        torch.zeros(1, 3, 9, 9),
        torch.zeros(64, 64, 3),
        [[1], []],
    ],
)
def test_what_is_not_an_image_is_bad_input(image):
    with pytest.raises(InputError, match="must be"):
        read_picture(image)


def test_an_oversized_array_is_refused_unread():
    with pytest.raises(InputError, match="pixels"):
        read_picture(np.broadcast_to(np.uint8(0), (40_000, 40_000)))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "kept").write_text("old")
    with pytest.raises(OSError, match="full"), whole_file(tmp_path / "kept") as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]
