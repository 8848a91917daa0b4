"""Link the frames, find a few on the map, spread from those, tie each to the map, and adjust them all."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kornia_sahomo import geometry
from kornia_sahomo.geo.flight import graph, match_frames, match_map, results
from kornia_sahomo.geo.flight.block import MAP, Block
from kornia_sahomo.geo.flight.bundle import adjust
from kornia_sahomo.geo.flight.frames import Frame
from kornia_sahomo.geo.flight.initialise import camera_through
from kornia_sahomo.geo.flight.match_map import ANYWHERE, GUESS, NEARBY, SETTLED, TILTED, Fix
from kornia_sahomo.geo.flight.pairs import Pair, choose_pairs, in_time, signature
from kornia_sahomo.geo.flight.site import Site
from kornia_sahomo.geo.location import Location

# From a stage's name and jobs to their results, in order.
type Run = Callable[[str, Sequence[Callable[[], Any]]], Iterator[Any]]

# For each effort: every how many of the frames that are still in doubt it is spent on, round by round.
_STRIDES = {GUESS: (6, 1), NEARBY: (8, 3, 1), ANYWHERE: (4, 1), TILTED: (4, 1)}
_PASSES = 4  # of tying and adjusting, in a round
_MOVED = 1.2, 4.0  # px of its view, after which a frame is measured again: if it is tied, and if it is not
_REACH, _AT_GPS = 0.03, 0.25  # of its side: a drift that ties still bridge; a GPS position that agrees
_LEAST_TIES = 6


def in_turn(stage: str, jobs: Sequence[Callable[[], Any]]) -> Iterator[Any]:
    return (job() for job in jobs)


class Flight:
    def __init__(self, site: Site, frames: list[Frame], run: Run = in_turn) -> None:
        self.site, self.frames, self.run = site, frames, run
        self.order, self.fixes = in_time(frames), [Fix()] * len(frames)
        self.flat: set[int] = set()  # those that keep the search's homography
        self.links: dict[Pair, np.ndarray] = {}
        self.trusted: set[Pair] = set()
        self.lengths: dict[Pair, float] = {}
        self.blocks: dict[int, Block] = {}
        self.anchors: dict[int, float] = {}  # those that are tied to the map, and how probably
        self.probes: dict[int, np.ndarray] = {}

    def place(self) -> Iterator[Location]:
        self._search_stills()
        if len(self.flat) < len(self.frames):
            self._link()
            self._grow([i for i, fix in enumerate(self.fixes) if fix])
            for effort, strides in _STRIDES.items():
                for stride in () if effort == TILTED and self._are_stills() else strides:
                    self._grow(self._search(self._in_doubt(effort), effort, stride))
                self._grow(self._likely_together())
        return self._locations()

    def _likely_together(self) -> list[int]:
        """Places linked frames of which none is sure, but most are likely to be where their metadata say."""
        count, links = len(self.frames), list(self.links)
        unplaced = np.isinf(self._distances())
        likely = {i: x.probability for i, x in enumerate(self.fixes) if not x and len(x.ties) and unplaced[i]}
        if not likely:
            return []
        cluster, chances = graph.components(count, links), graph.chances(count, links, likely, [])
        most = 2 * np.bincount(cluster[list(likely)], minlength=count) > np.bincount(cluster, minlength=count)
        least = self.site.search.model.calibration.least_probability
        placed = [i for i in likely if most[cluster[i]] and chances[i] >= least]
        for i in placed:
            self.fixes[i] = replace(self.fixes[i], status="placed", effort=SETTLED)
        return placed

    def _in_doubt(self, effort: int) -> list[int]:
        """Where neighbours fix a frame and the map does not show it there, a search is a waste."""
        distances, doubtful = self._distances(), []
        for i in self.order:
            block = self.blocks.get(self.block_of[i])
            if not np.isfinite(distances[i]) or not (i in self.anchors or (block and i in block.cameras)):
                doubtful.append(i)
            elif block and i not in self.anchors and effort < ANYWHERE:
                known = block.posteriors[i]
                vouched_for = distances[i] < graph.UNCONFIRMED or known.from_gps < _AT_GPS
                if known.drift > _REACH or not vouched_for:
                    doubtful.append(i)
        return doubtful

    def _search(self, frames: list[int], effort: int, stride: int = 1) -> list[int]:
        """Returns those that it places."""
        waiting = [i for i in frames if self.fixes[i].effort < effort]
        chosen = waiting[min(stride, len(waiting)) // 2 :: stride]
        efforts = {i: range(self.fixes[i].effort + 1, effort + 1) for i in chosen}
        jobs = [partial(match_map.search, self.site, self.frames[i], x) for i, x in efforts.items()]
        for i, fix in zip(chosen, self.run("searching the reference", jobs), strict=True):
            self.fixes[i] = fix
            if np.isfinite(fix.flat_error) and self._may_be_flat(i):
                self.flat.add(i)
        return [i for i in chosen if self.fixes[i]]

    def _may_be_flat(self, frame: int) -> bool:
        metadata = self.frames[frame].metadata
        return not (metadata.tags.camera or (self.site.dem and (metadata.rpcs or not metadata.georeferenced)))

    def _search_stills(self) -> None:
        """Frames that name no camera may be crops or scans. If most seem so, each is found by itself."""
        stills = [i for i in self.order if self._may_be_flat(i)]
        self._search(stills, ANYWHERE, max(1, len(stills) // 4))
        if self._are_stills():
            self._search(stills, ANYWHERE)

    def _are_stills(self) -> bool:
        return 2 * len(self.flat) > sum(map(bool, self.fixes))

    def _link(self) -> None:
        frames, count = self.frames, len(self.frames)
        if count > 1:
            signatures = np.array(list(self.run("finding features", [partial(signature, x) for x in frames])))
            others = defaultdict(list)
            for first, second in choose_pairs(frames, signatures):
                if not {first, second} <= self.flat:
                    others[first].append(second)
            jobs = [partial(match_frames.link, frames[i], [frames[j] for j in x]) for i, x in others.items()]
            for (i, row), found in zip(others.items(), self.run("linking neighbours", jobs), strict=True):
                self.links |= {(i, j): x for j, x in zip(row, found, strict=True) if len(x)}
        self.trusted = graph.confirmed(self.links, [np.sqrt(np.prod(x.metadata.size)) for x in frames])
        self.lengths = graph.lengths(self.links, self.trusted, self.order)
        # Frames that name no camera are taken to share one if they are linked, and of one size.
        linked, first_with = graph.components(count, self.links), dict[Any, int]()
        self.lens_of = [
            first_with.setdefault((x.metadata.tags.camera or linked[i], x.metadata.size), i)
            for i, x in enumerate(frames)
        ]
        self.block_of = graph.components(count, [*self.links, *enumerate(self.lens_of)]).tolist()
        self.members = defaultdict(list)
        for i, key in enumerate(self.block_of):
            self.members[key].append(i)

    def _grow(self, found: list[int]) -> None:
        """From frames that the search has just placed."""
        changed = {self.block_of[i] for i in found if self._anchor(i)}
        while changed:
            self._spread(changed)
            self._adjust(changed)
            for _ in range(_PASSES):
                if not (tied := self._tie(changed)):
                    break
                self._adjust(tied)
            changed = self._drop_contradicted()

    def _anchor(self, frame: int) -> bool:
        key, fix, site = self.block_of[frame], self.fixes[frame], self.site
        members = self.members[key]
        if self.flat.issuperset(members):
            self.anchors[frame] = fix.probability
            return False
        if key not in self.blocks:
            tags = {i: self.frames[i].metadata.tags for i in members}
            self.blocks[key] = Block(
                site.reference.ground_at(fix.fits[0]),
                tags,
                {i: self.lens_of[i] for i in members},
                {i for i in members if self.frames[i].metadata.rpcs},
                {self.lens_of[i]: tags[self.lens_of[i]].lens for i in members},
                matches={pair: x for pair, x in self.links.items() if pair[0] in tags},
            )
        block, pixels = self.blocks[key], fix.ties[:, :2]
        if len(pixels) < _LEAST_TIES:
            return False
        points = geometry.transform(np.linalg.inv(site.reference.pixels_from(block.ground)), fix.ties[:, 2:4])
        heights = site.dem.around(points, block.ground).heights(points) if site.dem else np.zeros(len(points))
        heights += block.relief.at(points) if block.relief else 0
        if placed := self._put(block, frame, pixels, np.column_stack([points, heights])):
            block.matches[frame, MAP], self.anchors[frame] = fix.ties, fix.probability
            self.probes.pop(frame, None)
        return placed

    def _put(self, block: Block, frame: int, pixels: np.ndarray, points: np.ndarray) -> bool:
        lens = block.lenses[self.lens_of[frame]]
        camera = camera_through(self.frames[frame].metadata, lens, self.site, block.ground, pixels, points)
        if camera:
            block.cameras[frame] = camera
        return camera is not None

    def _broken(self) -> set[Pair]:
        return set().union(*(block.broken for block in self.blocks.values()))

    def _intact(self) -> list[Pair]:
        return sorted(self.links.keys() - self._broken())

    def _distances(self) -> np.ndarray:
        return graph.paths(len(self.frames), {x: self.lengths[x] for x in self._intact()}, self.anchors)[0]

    def _spread(self, keys: set[int]) -> None:
        """Give each frame that is not tied a camera, from its neighbour on the way to one that is."""
        distances, before = graph.paths(len(self.frames), self.lengths, self.anchors)
        for i in np.argsort(distances, kind="stable").tolist():
            if self.block_of[i] not in keys or i in self.anchors:
                continue
            block, j = self.blocks[self.block_of[i]], int(before[i])
            block.cameras.pop(i, None)
            if known := block.cameras.get(j):
                own, theirs = np.hsplit(self.links[min(i, j), max(i, j)], 2)[:: 1 if i < j else -1]
                surface = self.site.surface_under(known, block.ground)
                surface = surface.plus(block.relief.grid_under(known)) if block.relief else surface
                self._put(block, i, own, surface.hit(known.rays(theirs)))

    def _adjust(self, keys: Iterable[int]) -> None:
        keys = sorted(key for key in keys if self.blocks[key].cameras)
        jobs = [partial(adjust, self.site, self.blocks[key]) for key in keys]
        self.blocks |= zip(keys, self.run("adjusting", jobs), strict=True)

    def _tie(self, keys: set[int]) -> set[int]:
        """Measure frames against the map where they now lie. Returns the blocks that gain by it."""
        jobs = {}
        for block in map(self.blocks.__getitem__, sorted(keys)):
            for i, camera in block.cameras.items():
                assert block.relief
                if i not in self.flat and self._has_moved(block, i):
                    view = camera, block.ground, block.relief.grid_under(camera), i in self.anchors
                    jobs[i] = partial(match_map.tie, self.site, self.frames[i], *view)
        gained = set()
        for i, found in zip(jobs, self.run("tying to the reference", list(jobs.values())), strict=True):
            self.probes[i] = found["probes"]
            if len(found["ties"]) >= _LEAST_TIES:
                self.blocks[self.block_of[i]].matches[i, MAP] = found["ties"]
                self.anchors.setdefault(i, found["probability"])
                gained.add(self.block_of[i])
        return gained

    def _has_moved(self, block: Block, frame: int) -> bool:
        if frame not in self.probes or not len(self.probes[frame]):
            return frame not in self.probes
        assert block.relief
        camera, (pixels, points) = block.cameras[frame], np.hsplit(self.probes[frame], [2])
        gaps = camera.project(points + np.outer(block.relief.at(points), [0, 0, 1])) - pixels
        pitch = np.sqrt(np.prod(camera.size)) / match_map.view_side(self.site, camera, block.ground)
        return np.hypot(*gaps.T).mean() > _MOVED[frame not in self.anchors] * pitch

    def _drop_contradicted(self) -> set[int]:
        """Forget places on the map that the flight disagrees with. Returns their blocks."""
        broken = self._broken()
        wrong = graph.outvoted(len(self.frames), self._intact(), sorted(broken & self.trusted), self.anchors)
        wrong |= {first for first, second in broken if second == MAP and first in self.anchors}
        for i in wrong:
            reason = "the frame matches a place that its neighbours contradict"
            self.fixes[i] = Fix("refused", reason, SETTLED)
            block = self.blocks[self.block_of[i]]
            del self.anchors[i], block.matches[i, MAP]
            block.broken.discard((i, MAP))
            self.flat.discard(i)
            self.probes[i] = np.zeros((0, 5))  # it is not tied again
        return {self.block_of[i] for i in wrong}

    def _locations(self) -> Iterator[Location]:
        intact, distances, neighbours = self._intact(), self._distances(), defaultdict(list)
        for first, second in intact:
            neighbours[first].append(str(self.frames[second].name))
            neighbours[second].append(str(self.frames[first].name))
        missed = [i for i, fix in enumerate(self.fixes) if fix.effort >= NEARBY and i not in self.anchors]
        chances = graph.chances(len(self.frames), intact, self.anchors, missed)
        jobs = [self._conclusion(i, *x) for i, x in enumerate(zip(chances, distances, strict=True))]
        for i, location in enumerate(self.run("predicting errors", jobs)):
            if location:
                location = replace(
                    location,
                    probability=float(self.fixes[i].probability if i in self.flat else chances[i]),
                    placed_by="map" if i in self.anchors or i in self.flat else "neighbours",
                    neighbours=tuple(neighbours[i]),
                )
            yield replace(location, frame=self.frames[i].name)

    def _conclusion(self, frame: int, chance: float, distance: float) -> Callable[[], Location]:
        fix, block = self.fixes[frame], None
        if frame not in self.flat:
            block = self.blocks.get(self.block_of[frame])
            fix = replace(fix, status="refused", reason=results.LOOSE) if fix else fix
        if block and frame in block.cameras and chance:
            # Nothing checks a link that is in no loop, but for a GPS position.
            away = block.posteriors[frame].from_gps
            longest = np.inf if away < _AT_GPS else graph.DOUBTFUL if np.isnan(away) else graph.UNCONFIRMED
            if distance < longest and chance >= self.site.search.model.calibration.least_probability:
                return partial(results.from_estimate, self.site, results.Estimate.of(block, frame))
            if fix.status != "ambiguous":
                fix = Fix(reason="the frame may match, but too little confirms its place")
        return partial(results.from_fix, self.site, fix, self.frames[frame].metadata.size)
