"""Where to look for a template, in rounds from the cheapest to the dearest."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geometry import Motion
from kornia_sahomo.models.descriptor import PATCH, ZOOM_STEP, PatchDescriptor
from kornia_sahomo.models.network import Network
from kornia_sahomo.pyramid import Pyramid
from kornia_sahomo.search.correlation import ncc_sweep, phase_correlation
from kornia_sahomo.search.hypothesis import Hypothesis
from kornia_sahomo.search.lucas_kanade import grow
from kornia_sahomo.search.retrieval import Hit, Octave, describe
from kornia_sahomo.search.sdbm import AROUND, fit_best, square_frames
from kornia_sahomo.search.shortlist import ALL_TURNS, Retrieval, Round
from kornia_sahomo.search.views import frame_around, whole_frame
from kornia_sahomo.threads import in_parallel

_GRID = 0.62  # a hit's score that few unrelated images reach
_MOST_ENLARGEMENT, _LARGEST_OCTAVE = 3.1, 3000  # times, and px


def _octaves(descriptor: PatchDescriptor, image: Pyramid, sides: tuple[float, ...]) -> list[Octave]:
    frames = [
        whole_frame(image, image.side / side) for side in sides if side < _MOST_ENLARGEMENT * image.side
    ]
    return [
        Octave(describe(descriptor, image.view(*frame), image.coverage(*frame)), frame.image_from_view)
        for frame in frames
        if min(frame.size) >= PATCH
    ]


def _retrieval_rounds(retrieval: Retrieval, search: Pyramid, zooms: bool) -> list[Round]:
    """For zooms up to six, up to twelve, and up to twenty-four in a large image."""
    descriptor = retrieval.network.descriptor
    assert descriptor
    if not zooms:
        side = search.side * 64 * ZOOM_STEP / retrieval.template.side
        octave = partial(_octaves, descriptor, search, (side,) if side < _LARGEST_OCTAVE else ())
        return [retrieval.round(octave, range(1, 2), 3)]
    levels = [(384, 192, 96), (768,), (1536,)][: 3 if search.side >= 1200 else 2]
    return [retrieval.round(partial(_octaves, descriptor, search, sides), range(3), 4) for sides in levels]


def _fine_grids(pair: Hypothesis, strongest: Hit) -> list[Hypothesis]:
    """The descriptor cannot place a fine grid, but a strong hit tells its turn, up to a quarter."""
    turn = geometry.turn_at(strongest.search_from_template, pair.template.outline.mean(axis=0))
    turns = [0.0, *(x for x in turn + 90 * np.arange(4) if abs((x + 180) % 360 - 180) > 10)]
    return grow(list(chain(*in_parallel(partial(ncc_sweep, pair, 2), turns))), 0.25)


def pair_rounds(
    network: Network, template: Pyramid, search: Pyramid, motion: Motion, initial: np.ndarray | None
) -> Iterator[Round]:
    pair = Hypothesis(template, search, np.eye(3) if initial is None else initial)
    if square := network.config.image_size:
        yield Round(lambda _: fit_best(network, [(pair, square_frames(pair, square))]), True)
    elif initial is None:
        yield from _unguided_rounds(network, pair, motion)
    elif pair:
        own, other = (frame.widened(48) for frame in pair.frames(160))
        yield Round(lambda _: [pair, *phase_correlation(pair, (own, other))[:1]], False)
        yield Round(lambda _: fit_best(network, [(pair, pair.frames(x, x // 3)) for x in (96, 168)]), True)


def _unguided_rounds(network: Network, pair: Hypothesis, motion: Motion) -> Iterator[Round]:
    template, search, zooms = pair.template, pair.search, motion not in ("shift", "rigid")
    if zooms:
        yield Round(lambda _: grow(ncc_sweep(pair)), False)
    step = max(1.0, template.side / 256, search.side / 256)
    shifted = whole_frame(template, step), whole_frame(search, step)
    yield Round(lambda _: phase_correlation(pair, shifted), not zooms)
    swapped = replace(pair, template=search, search=template, swapped=True)
    forward, backward = (
        Retrieval(network, x.template, x.at, (0.0,) if motion == "shift" else ALL_TURNS)
        for x in (pair, swapped)
    )
    rounds = _retrieval_rounds(forward, search, zooms)
    reversed_rounds = _retrieval_rounds(backward, template, zooms)
    yield from rounds[:2] if zooms or template.side <= search.side else reversed_rounds
    if zooms and forward.strongest.score > _GRID:
        yield Round(lambda _: _fine_grids(pair, forward.strongest), False)
    yield from rounds[2:]
    # The paper's own pass, for narrow overlaps and for sensors that agree only in finer detail.
    wide = 256 if zooms else np.clip(224 * search.side / template.side, 64, 512)
    frames = frame_around(template.outline, 224), frame_around(search.outline, wide)
    views = [(pair, frames)]
    if forward.strongest.score > _GRID and (closer := pair.at(forward.strongest.search_from_template)):
        views.append((closer, closer.frames(208, 2 * AROUND)))
    yield Round(lambda _: fit_best(network, views), True)
    if zooms:
        yield from reversed_rounds[:2]
