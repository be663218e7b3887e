"""A quick stand-in for packet runs: the estimate of each point, corrected by the runs so far.

The estimate adds latency to bytes over rate, but in a packet run the two overlap. The ratio between them therefore
changes with the keys, and is modelled as a plane in their logarithms.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconsim.studies.calibration.bench import Bench, Keys
from falconsim.studies.calibration.choices import Choice
from falconsim.studies.calibration.points import Point

Floats = NDArray[np.float64]

NEAR = 0.05
"""Runs within this distance of the centre, in the logarithms of the keys, weigh about the same."""
FLATNESS = 0.03
"""Keeps a plane level in the directions that no run has explored."""
MAX_BEND = 0.25
"""The most that a plane may add to the logarithm of a ratio, or take from it."""


class _Plane(NamedTuple):
    level: float
    slopes: Floats


class Surrogate:
    def __init__(self, bench: Bench, names: Sequence[str]) -> None:
        self._bench = bench
        self._names = names
        self._samples: dict[tuple[int, int, Choice], list[tuple[Floats, float]]] = defaultdict(list)
        self._planes: dict[tuple[int, int, Choice], _Plane] = {}
        self._centre = np.zeros(len(names))

    def learn(self, keys: Keys, points: Sequence[Point], times_ps: Sequence[float]) -> None:
        """Record the times of packet runs. They count from the next call of `centre_on`."""
        estimates = self._bench.estimate(keys, points)
        for point, time_ps, (choice, estimate_ps) in zip(points, times_ps, estimates, strict=True):
            sample = self._position(keys), math.log(time_ps / estimate_ps)
            self._samples[point.curve, point.size_bytes, choice].append(sample)

    def centre_on(self, keys: Keys) -> None:
        """Fit the planes again, so that they are most accurate near these keys."""
        self._centre = self._position(keys)
        for case, samples in self._samples.items():
            offsets = np.array([position for position, _ in samples]) - self._centre
            ratios = np.array([ratio for _, ratio in samples])
            weights = 1 / ((offsets**2).sum(axis=1) + NEAR**2)
            terms = np.column_stack([np.ones(len(samples)), offsets])
            penalty = np.diag([0.0] + [FLATNESS] * len(self._names))
            solved = np.linalg.solve(terms.T * weights @ terms + penalty, terms.T * weights @ ratios)
            self._planes[case] = _Plane(solved[0], solved[1:])

    def times_ps(self, keys: Keys, points: Sequence[Point]) -> Floats:
        offset, times_ps = self._position(keys) - self._centre, []
        for point, (choice, estimate_ps) in zip(points, self._bench.estimate(keys, points), strict=True):
            correction = 0.0
            if plane := self._planes.get((point.curve, point.size_bytes, choice)):
                correction = plane.level + min(max(float(plane.slopes @ offset), -MAX_BEND), MAX_BEND)
            times_ps.append(estimate_ps * math.exp(correction))
        return np.array(times_ps)

    def _position(self, keys: Keys) -> Floats:
        return np.log([max(keys[name], 0.01) for name in self._names])
