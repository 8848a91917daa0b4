import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio.shutil

from kornia_sahomo import InputError, Locator, locate
from kornia_sahomo.geo.flight.simulate import simulate
from kornia_sahomo.geo.inputs import listed
from tests.sahomo.geo.flights import PLAN, assert_honest
from tests.sahomo.geo.rasters import corner_error, ground, lonlat, shot, write_raster


def test_a_folder_gives_its_frames_in_natural_order_without_the_reference(tmp_path):
    for name in ("a10.JPG", "a9.jpg", "b.mp4", "map.tif", "._a9.jpg", "notes.txt"):
        (tmp_path / name).touch()
    assert [x.name for x in listed([tmp_path], [tmp_path / "map.tif"], None)] == [
        "a9.jpg",
        "a10.JPG",
        "b.mp4",
    ]
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        list(listed([tmp_path / "empty"], [], None))


def test_a_video_gives_stills_as_its_view_moves(tmp_path):
    flight = simulate(tmp_path, replace(PLAN, strips=1, each=12, overlap=(0.95, 0), wobble=0.2, tags=()))
    video = cv2.VideoWriter(tmp_path / "clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, PLAN.size)
    for path in flight.frames:
        video.write(cv2.imread(path))
    video.release()
    (tmp_path / "cut.mp4").write_text("no video")
    *locations, cut = locate(
        [tmp_path / "clip.avi", tmp_path / "cut.mp4"], flight.reference, tmp_path / "out", flight.dem
    )
    numbers = [int(x.frame.rpartition("clip.avi#")[2]) for x in locations]
    assert len(numbers) == 3 and numbers[0] == 0 and (tmp_path / "out/clip-000000.jpg").exists()
    assert_honest(locations, [flight.truths[number] for number in numbers], within=1)
    assert cut.status == "unreadable" and "not a video" in cut.reason


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path` on the loopback. Gives its address, and the sizes of what it has sent."""
    sent = []

    class Ranges(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header(
                "Content-Length", str((tmp_path / self.path[1:].partition("?")[0]).stat().st_size)
            )
            self.end_headers()

        def do_GET(self):
            name, _, query = self.path[1:].partition("?")
            if not (tmp_path / name).is_file():
                return self.send_error(404)
            whole = (tmp_path / name).read_bytes()
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            part = whole if query == "whole" else whole[first : last + 1]
            self.send_response(200 if query == "whole" else 206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(whole)}")
            self.send_header("Content-Length", str(len(part)))
            self.end_headers()
            self.wfile.write(part)
            sent.append(len(part))

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", sent
        running.shutdown()


def test_a_reference_at_a_url_is_read_by_windows(tmp_path, server):
    address, sent = server
    wide = write_raster(tmp_path / "plain.tif", np.tile(ground()[..., 1], (3, 8)))
    rasterio.shutil.copy(wide, tmp_path / "map.tif", driver="COG", compress="none", overviews="none")
    frame, truth = shot()
    cv2.imwrite(tmp_path / "a.png", frame)
    (location,) = locate(
        tmp_path / "a.png", f"{address}/map.tif?token=secret", tmp_path / "out", near=lonlat(256, 200)
    )
    assert corner_error(location, truth) < 0.3
    assert 0 < sum(sent) < (tmp_path / "map.tif").stat().st_size / 3
    assert not any(b"secret" in x.read_bytes() for x in (tmp_path / "out").rglob("*") if x.is_file())


def test_a_bad_address_is_named_without_its_token(tmp_path, server):
    Path(tmp_path, "page.tif").write_text("<html>")
    for name, cause in {
        "lost.tif?secret": "404",
        "page.tif?secret": "not a whole",
        "page.tif?whole": "parts of",
    }.items():
        with pytest.raises(InputError, match=cause) as raised:
            Locator(f"{server[0]}/{name}")
        assert "secret" not in str(raised.value)
