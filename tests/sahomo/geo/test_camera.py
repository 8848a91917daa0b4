import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from kornia_sahomo.geo.camera import OWN, SHARED, Lens, Pinhole, angles_of, pixel_grid, rotation_from_angles
from kornia_sahomo.geo.query import open_frame, read_metadata

SIZE = 1368, 912
LENS = Lens.of(SIZE, 911, (-2, 6), (-0.26, 0.1, 1e-3, -2e-3, -0.02))
ANGLES = st.tuples(st.floats(-179, 179), st.floats(-30, 30), st.floats(-10, 10))
DEWARP = "2018-09-07;3657.02,3650.62,-4.03,23.10,-0.267,0.112,0.0009,0.0001,-0.033"


def camera_at(angles, lens=LENS):
    return Pinhole.at(lens, np.array([5.0, -7, 100]), rotation_from_angles(*angles), 110)


@given(ANGLES)
def test_projection_is_opencvs_and_rays_undo_it(angles):
    camera, pixels = camera_at(angles), pixel_grid(SIZE, 5)
    points = camera.rays(pixels).at(np.linspace(-10, 30, 25))
    # OpenCV's own conversion loses digits near a half turn, which looking down is.
    pose = Rotation.from_matrix(camera.rotation).as_rotvec(), -camera.rotation @ camera.centre
    np.testing.assert_allclose(
        cv2.projectPoints(points, *pose, *LENS.in_opencv_terms())[0][:, 0], pixels, atol=1e-3
    )
    np.testing.assert_allclose(camera.project(points), pixels, atol=1e-3)
    np.testing.assert_allclose(angles_of(camera.rotation), angles, atol=1e-6)


def test_derivatives_are_those_of_finite_differences():
    lens = Lens(SIZE, LENS.values)
    camera = camera_at((40, 25, -5), lens)
    points = camera.rays(pixel_grid(SIZE, 4)).at(np.linspace(-10, 30, 16))
    pixels, by_point, by_parameters = camera.linearise(points)
    for index, step in enumerate(1e-7 * np.eye(OWN + SHARED)):
        moved = camera.moved(step[:OWN], Lens(SIZE, lens.values + step[OWN:]))
        np.testing.assert_allclose(
            (moved.project(points) - pixels) / 1e-7, by_parameters[..., index], atol=0.01
        )
        np.testing.assert_allclose(
            (moved.centre - camera.centre) / 1e-7, camera.centre_by_parameters()[:, index], atol=1e-3
        )
    for index, step in enumerate(1e-6 * np.eye(3)):
        np.testing.assert_allclose(
            (camera.project(points + step) - pixels) / 1e-6, by_point[..., index], atol=1e-3
        )


def test_angles_mean_what_they_do_to_opendronemap():
    # Rows are the frame's right, its down and the view, in east, north and up.
    np.testing.assert_allclose(rotation_from_angles(0, 0, 0), np.diag([1, -1, -1]), atol=1e-12)
    np.testing.assert_allclose(rotation_from_angles(90, 0, 0)[1], [-1, 0, 0], atol=1e-12)  # the top is east
    np.testing.assert_allclose(rotation_from_angles(0, 30, 0)[2], [0, 0.5, -(0.75**0.5)], atol=1e-12)
    np.testing.assert_allclose(rotation_from_angles(0, 0, 30)[2], [-0.5, 0, -(0.75**0.5)], atol=1e-12)


def tags_of(path, told, orientation=1, **exif):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    tags[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in exif.items()}
    xmp = "<rdf:Description" + "".join(f' drone-dji:{name}="{x}"' for name, x in told.items()) + "/>"
    Image.new("L", SIZE, 90).save(path, exif=tags, xmp=xmp.encode())
    return read_metadata(open_frame(path)).tags


def test_djis_tags_give_the_lens_of_a_resized_frame_and_its_gimbal(tmp_path):
    told = {"DewarpData": DEWARP, "CalibratedOpticalCenterX": 2736, "RelativeAltitude": "+99.5"}
    told |= {"GimbalYawDegree": "+90.0", "GimbalPitchDegree": "-60.0", "GimbalRollDegree": "+0.0"}
    tags = tags_of(tmp_path / "a.jpg", told)
    matrix, distortion = tags.lens.in_opencv_terms()
    np.testing.assert_allclose(matrix[:2], [[913.455, 0, 683.5 - 1.0075], [0, 913.455, 455.5 + 5.775]])
    np.testing.assert_allclose(distortion, [-0.267, 0.112, 0.0009, 0.0001, -0.033])
    np.testing.assert_allclose(angles_of(tags.rotation), [90, 30, 0], atol=1e-9)
    assert tags.height == 99.5

    point = np.array([[70.0, 25, -100]])
    stored, turned = (
        Pinhole.at(x.lens, np.zeros(3), x.rotation, 100).project(point)[0]
        for x in (tags, tags_of(tmp_path / "b.jpg", told, orientation=6))
    )
    np.testing.assert_allclose(turned, [SIZE[1] - 1 - stored[1], stored[0]])
    dewarped = tags_of(tmp_path / "c.jpg", told | {"DewarpFlag": 1, "CalibratedFocalLength": 3600})
    assert dewarped.lens.focal == pytest.approx(900) and not dewarped.lens.values[1:].any()


@pytest.mark.parametrize(
    ("exif", "focal"),
    [
        ({"FocalLengthIn35mmFilm": 35}, 1368),
        ({"FocalLength": 5.0, "FocalPlaneXResolution": 400.0, "FocalPlaneResolutionUnit": 4}, 2000),
        ({"FocalLengthIn35mmFilm": 0}, None),
    ],
)
def test_a_focal_length_in_any_form_and_none_that_is_absurd(tmp_path, exif, focal):
    zeros = dict.fromkeys(("GimbalYawDegree", "GimbalPitchDegree", "GimbalRollDegree"), "0.0")
    tags = tags_of(tmp_path / "a.jpg", zeros, **exif)
    assert tags.rotation is None
    assert tags.lens.focal == pytest.approx(focal) if focal else not tags.camera
