import json

import pytest

from kornia_sahomo import HomographyResult, InputError, Location
from kornia_sahomo.io.outputs import Outputs


def test_only_what_was_written_and_is_unchanged_may_be_replaced_or_removed(tmp_path):
    for content in (b"first", b"second"):
        for name in "ab":
            Outputs(tmp_path, [name]).write(name, content)
    (tmp_path / "b").write_bytes(b"edited")
    (tmp_path / "c").write_bytes(b"second")
    (tmp_path / "d").symlink_to("nowhere")
    for name in "bcd":
        with pytest.raises(InputError, match=f"{name} was not written by sahomo"):
            Outputs(tmp_path, [name])
    Outputs(tmp_path).remove(*"abcd")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".sahomo-outputs", *"bcd"]


def test_in_a_folder_without_a_ledger_a_record_vouches_for_its_outputs(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps(HomographyResult(False).to_dict(), indent=2))
    for status in ("placed", "refused"):
        (tmp_path / f"{status}.location.json").write_text(
            json.dumps(Location(status).to_dict() | {"made_from": {}})
        )
    ours, theirs = ["warped.png", "placed.warped.tif", "footprints.png"], ["refused.warped.tif", "curves.png"]
    for name in (*ours, *theirs, "evaluation.jsonl"):
        (tmp_path / name).write_text("[]")
    Outputs(tmp_path).write("other", b"")
    (tmp_path / "alignment.png").write_text("added later")
    assert list(filter(Outputs(tmp_path).is_own, [*ours, *theirs, "alignment.png"])) == ours
