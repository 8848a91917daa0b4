"""Drawn pages and slides: sparse marks on a plain ground, which photos seldom show."""

import cv2
import numpy as np

_SIDE = 640
_LETTERS = list("etaoinshrdlucmfwyp0123456789    ")


def draw_page(rng: np.random.Generator, most_text: float = 1.0) -> np.ndarray:
    """A title over lines of text, some of which are rows of a form."""
    page, ink = np.full((_SIDE, _SIDE, 3), 250, np.uint8), (20, 20, 20)
    line, pitch, text_share = int(rng.integers(16, 40)), int(rng.integers(22, 60)), most_text * rng.random()
    for y in range(50, _SIDE - 10, line):
        is_text = y == 50 or rng.random() < text_share
        words = "".join(rng.choice(_LETTERS, rng.integers(20, 70) if is_text else 2))
        cv2.putText(
            page, words, (20, y), cv2.FONT_HERSHEY_SIMPLEX, line / 40, ink, 1 + (y == 50), cv2.LINE_AA
        )
        for x in () if is_text else range(90, _SIDE - 20, pitch):
            cv2.circle(page, (x, y - line // 4), line // 3, ink, -1 if rng.random() < 0.1 else 1, cv2.LINE_AA)
    return page if rng.random() < 0.7 else 255 - page


def draw_cells(rng: np.random.Generator) -> np.ndarray:
    """Bright blobs on black, as in fluorescence microscopy."""
    slide, radius = np.full((_SIDE, _SIDE, 3), 10, np.uint8), rng.uniform(4, 20)
    for _ in range(int(rng.uniform(0.02, 0.1) * (_SIDE / radius) ** 2)):
        middle, axes = rng.integers(_SIDE, size=2).tolist(), (radius * rng.uniform(0.6, 1.4, 2)).astype(int)
        cv2.ellipse(
            slide, middle, axes.tolist(), rng.uniform(0, 180), 0, 360, (rng.uniform(80, 255),) * 3, -1
        )
    return cv2.GaussianBlur(slide, (0, 0), rng.uniform(0.7, 2))
