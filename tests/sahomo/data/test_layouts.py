"""Small generated folders in the layouts of the paper's data sets."""

import json

import cv2
import numpy as np
import pytest

from kornia_sahomo import InputError, SAHomo, geometry
from kornia_sahomo.data.sources import find_sources, split_sources
from kornia_sahomo.evaluation.scoring import evaluate_model
from kornia_sahomo.training.batches import batches_for
from kornia_sahomo.training.recipe import RECIPES
from tests.sahomo.scenes import close_up, photo

IMAGE = cv2.resize(photo("astronaut"), (192, 192), interpolation=cv2.INTER_AREA)


def write(folder, *names, image=IMAGE):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        assert cv2.imwrite(str(folder / name), image)


def found(folder, purpose=None):
    sources = find_sources(folder, purpose)
    return [[path.relative_to(folder).as_posix() for path in source if path] for source in sources]


@pytest.mark.parametrize(
    "names",
    [
        ["a/x.png", "b/x.png"],
        ["rgb/x.png", "nir/x.png"],
        ["country/0003_rgb.tiff", "country/0003_nir.tiff"],
        ["train/trainimg/00001.jpg", "train/trainimgr/00001.jpg"],
        ["train2014_input/7.jpg", "train2014_template_original/7.jpg"],
    ],
)
def test_aligned_pairs(tmp_path, names):
    write(tmp_path, *names)
    assert found(tmp_path) == [names]


def test_cocos_splits_are_kept_apart_and_its_photos_are_places(tmp_path):
    training = [f"train2014/COCO_train2014_00000000{index}.jpg" for index in range(3)]
    write(tmp_path, *training, "val2014/COCO_val2014_000000009.jpg", "test2014/COCO_test2014_000000008.jpg")
    assert found(tmp_path, "train") == [[name] for name in training]
    assert found(tmp_path, "evaluate") == [["val2014/COCO_val2014_000000009.jpg"]]
    assert [len(part) for part in split_sources(find_sources(tmp_path, "train"))] == [2, 1]
    assert len(found(tmp_path / "test2014", "evaluate")) == 1


def test_dronevehicles_white_frame_is_cut(tmp_path):
    framed = np.pad(np.zeros((512, 640), np.uint8), 100, constant_values=255)
    write(tmp_path, "valimg/1.png", "valimgr/1.png", image=framed)
    for image in find_sources(tmp_path)[0].read():
        assert image.shape == (512, 640, 3) and not image.any()


def write_google_earth(folder):
    places = {
        "top_left": (40, 25),
        "top_right": (150, 38),
        "bottom_left": (28, 165),
        "bottom_right": (170, 150),
    }
    truth = cv2.getPerspectiveTransform(
        np.float32([[0, 0], [127, 0], [0, 127], [127, 127]]), np.float32([*places.values()])
    )
    write(folder, "val2014_input/3.png")
    write(
        folder, "val2014_template/3.png", image=cv2.warpPerspective(IMAGE, np.linalg.inv(truth), (128, 128))
    )
    (folder / "val2014_label").mkdir()
    label = {"location": [{f"{name}_u": u, f"{name}_v": v} for name, (u, v) in places.items()]}
    (folder / "val2014_label/3_label.txt").write_text(json.dumps(label))


def test_google_earths_pairs_are_cut_to_128_px_and_keep_their_labels(tmp_path):
    write_google_earth(tmp_path)
    (source,) = find_sources(tmp_path)
    template, search, truth = source.read_given()
    assert template.shape == search.shape == (128, 128, 3)
    np.testing.assert_allclose(
        geometry.transform(truth, geometry.corners((128, 128)))[2], (138, 118), atol=1e-3
    )
    assert np.abs(np.subtract(*source.read(), dtype=int)).mean() < 1
    assert evaluate_model(SAHomo(), [source])["error"].item() < 0.3
    (tmp_path / "val2014_label/3_label.txt").write_text("{}")
    with pytest.raises(InputError, match="3_label"):
        source.read_given()


def test_google_maps_warped_templates_are_not_taken_for_photos(tmp_path):
    write_google_earth(tmp_path)
    write(tmp_path, "val2014_template_original/3.png")
    assert found(tmp_path) == [["val2014_input/3.png", "val2014_template_original/3.png"]]


def test_hpatches_is_evaluated_on_its_own_pairs(tmp_path):
    for number, zoom in ((2, 1.3), (3, 2.5)):
        pair = close_up("coffee", zoom)
        write(tmp_path, "v_cup/1.ppm", image=pair.search)
        write(tmp_path, f"v_cup/{number}.ppm", image=pair.template)
        np.savetxt(tmp_path / f"v_cup/H_1_{number}", np.linalg.inv(pair.search_from_template))
    rows = evaluate_model(SAHomo(), find_sources(tmp_path))
    assert rows[["source", "group"]].values.tolist() == [["v_cup/2.ppm", "small"], ["v_cup/3.ppm", "medium"]]
    assert rows["error"].max() < 1


@pytest.mark.parametrize(("name", "side"), [("paper-coco", 768), ("paper-448", 768), ("paper-128", 128)])
def test_the_papers_batches_warp_onto_their_templates(tmp_path, name, side):
    write(tmp_path, "x.png")
    batch = batches_for(find_sources(tmp_path), RECIPES[name].changed("batch_size=1"))[0]
    template, search = (images[0, 0].numpy() for images in batch.images()[:2])
    flags, truth = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, batch.search_from_template[0].numpy()
    warped = cv2.warpPerspective(search, truth, (side, side), flags=flags, borderValue=np.nan)
    assert template.shape == (side, side)
    assert np.nanmean(np.abs(warped - template)) < 0.002
