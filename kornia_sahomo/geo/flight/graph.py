"""The graph of links: which can be trusted, what they reach, and which places they contradict."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from kornia_sahomo import geometry
from kornia_sahomo.geo.earth import affine_between
from kornia_sahomo.geo.flight.pairs import Pair

_CLOSED = 0.15  # of the frame's side; relief keeps affine maps from closing a loop exactly
# Lengths of links: about one if a loop confirms it; if it is wide or between frames in a row; and otherwise.
UNCONFIRMED, DOUBTFUL, _WIDE = 1e5, 1e10, 30
_SAFE = 3  # places on the map that no other frames can outvote


def components(count: int, pairs: Iterable[Pair]) -> np.ndarray:
    return csgraph.connected_components(_matrix(count, dict.fromkeys(pairs, 1.0)), directed=False)[1]


def _matrix(count: int, lengths: dict[Pair, float]) -> sparse.csr_array:
    ends = np.array(list(lengths), np.int32).reshape(-1, 2).T
    return sparse.csr_array((list(lengths.values()), tuple(ends)), (count, count), dtype=float)


def confirmed(links: dict[Pair, np.ndarray], sides: list[float]) -> set[Pair]:
    """Those in a loop of three that closes."""
    maps, neighbours, found = {}, defaultdict(set), set()
    for (a, b), matches in links.items():
        first, second = np.hsplit(matches, 2)
        maps[a, b], maps[b, a] = affine_between(first, second), affine_between(second, first)
        neighbours[a].add(b)
        neighbours[b].add(a)
    for (a, b), matches in links.items():
        for c in neighbours[a] & neighbours[b]:
            gaps = geometry.transform(maps[c, b] @ maps[a, c], matches[:, :2]) - matches[:, 2:]
            if np.median(np.hypot(*gaps.T)) < _CLOSED * sides[b]:
                found |= {(a, b), (min(a, c), max(a, c)), (min(b, c), max(b, c))}
                break
    return found


def lengths(links: dict[Pair, np.ndarray], trusted: set[Pair], order: list[int]) -> dict[Pair, float]:
    rank, found = np.argsort(order), {}
    for (a, b), matches in links.items():
        likely = len(matches) >= _WIDE or abs(rank[a] - rank[b]) == 1
        found[a, b] = (
            0.7 + 12 / len(matches) + ((a, b) not in trusted) * (UNCONFIRMED if likely else DOUBTFUL)
        )
    return found


def paths(count: int, lengths: dict[Pair, float], anchors: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's distance from the nearest anchor, and the frame before it on the way."""
    if not anchors:
        return np.full(count, np.inf), np.full(count, -1)
    return csgraph.dijkstra(_matrix(count, lengths), False, list(anchors), True, min_only=True)[:2]


def chances(count: int, intact: list[Pair], anchors: dict[int, float], missed: list[int]) -> np.ndarray:
    """That each frame's cluster lies where its anchors say.

    Of many searches one may succeed by chance, so those that `missed` count against it.
    """
    cluster, own = components(count, intact), np.array(list(anchors.values())).clip(max=1 - 1e-12)
    odds = np.bincount(cluster[list(anchors)], own / (1 - own), count)
    return (odds / (1 + odds + np.bincount(cluster[missed], minlength=count)))[cluster]


def outvoted(count: int, intact: list[Pair], broken: list[Pair], anchors: Collection[int]) -> set[int]:
    """Anchors of a cluster that two confirmed links or more contradict, unless it has the more of them."""
    cluster = components(count, intact)
    votes = np.bincount(cluster[list(anchors)], minlength=count)
    conflicts = Counter((min(x), max(x)) for x in cluster[np.array(broken, int).reshape(-1, 2)].tolist())
    losers = {
        loser
        for (a, b), links in conflicts.items()
        for loser, other in ((a, b), (b, a))
        if a != b and links > 1 and votes[loser] <= min(votes[other], _SAFE - 1)
    }
    return {frame for frame in anchors if cluster[frame] in losers}
