import pytest

from tp3d_apredator.survey.output import report


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """They are most of a small survey's time. test_adjust's own survey runs before this, and has them."""
    monkeypatch.setattr(report, "_embedded", lambda figure: "data:,")
