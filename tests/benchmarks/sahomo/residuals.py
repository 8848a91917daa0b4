"""What two images that should be aligned still differ by. It shares no code with what it measures."""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np


def residuals(fixed, moved, tile, reach):
    """For each tile, the length of the shift that NCC finds and its peak. A tile with a gap is left out."""
    rows, fixed, moved = [], np.float32(fixed), np.float32(moved)
    for top in range(reach, len(fixed) - tile - reach + 1, tile):
        for left in range(reach, fixed.shape[1] - tile - reach + 1, tile):
            template = fixed[top : top + tile, left : left + tile]
            window = moved[top - reach : top + tile + reach, left - reach : left + tile + reach]
            if not template.std() > 0 or np.isnan(window).any():
                continue
            scores = cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED)
            y, x = np.unravel_index(scores.argmax(), scores.shape)
            length = reach
            if 0 < x < 2 * reach and 0 < y < 2 * reach:
                length = np.hypot(
                    x - reach + _vertex(*scores[y, x - 1 :][:3]), y - reach + _vertex(*scores[y - 1 :, x][:3])
                )
            rows.append((float(length), float(scores.max())))
    return np.reshape(rows, (-1, 2))


def _vertex(before, peak, after):
    return (before - after) / (2 * (before - 2 * peak + after) - 1e-12)


def summary(lengths):
    """With a bootstrap's 95 % interval of the median."""
    medians = np.median(np.random.default_rng(0).choice(lengths, (300, len(lengths))), axis=1)
    low, high = np.percentile(medians, [2.5, 97.5])
    median, most = np.percentile(lengths, [50, 90])
    return f"{median:.3f} ({low:.3f}-{high:.3f}), 90 % {most:.2f}, {len(lengths)} tiles"


def run(*command):
    """Processor seconds, peak GB and the output of a fresh process."""
    # A child's peak memory starts from its parent's, so a small process goes between.
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(*resource.getrusage(-1)[:3])"
    )
    output = subprocess.check_output([sys.executable, "-c", code, *map(str, command)], text=True)
    output, _, usage = output.strip().rpartition("\n")
    user, system, kilobytes = map(float, usage.split())
    return user + system, kilobytes * 1024 / 1e9, output


def save(name, rows):
    Path("runs").mkdir(exist_ok=True)
    Path(f"runs/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


SAHOMO = Path(sys.executable).with_name("sahomo")
