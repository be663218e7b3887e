"""The search for the keys and algorithms that fit measured times.

Packet runs are too slow to search with, so the search uses a `Surrogate`. Packet runs of each proposal improve the
surrogate, and they alone decide which proposal wins. Of proposals that fit alike, the nearest to the scenario wins.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from falconsim.studies.calibration.bench import Bench, Keys
from falconsim.studies.calibration.choices import Departure, candidates, forced, with_departures
from falconsim.studies.calibration.points import Point
from falconsim.studies.calibration.surrogate import Floats, Surrogate

ROUNDS = 5
SEARCH_STEPS = 200
CONTENDERS = 3
"""So many of the best hypotheses are searched in each round."""
PROBE_STEP = 0.25
"""How far a key is moved, in its logarithm, to see what it does."""
PULL = 0.005
"""What moving a key by a factor of e costs, in mean error. It holds still the keys that the logs say little about."""
CHANGE_COST = 0.001
"""What it costs, in mean error, to flip a key that is true or false, or to depart from `auto` in one run."""
ALIKE = 0.002
"""Two fits whose mean errors differ by less are equally good."""
LEAST_EFFECT = 0.01
"""The logs fix a key only if a probe of it moves some time by this share, beyond what other keys can undo."""
NVLINK_HEADROOM = 1.1
"""Another algorithm does not explain a run within one server if it needs NVLink to be this much faster than given."""
RIVAL_FACTOR = 1.2
"""An equally good fit is a rival if one of its rates differs by this factor."""
SMOOTHING = 0.03
"""Errors count as their squares below this and as their sizes above, so one bad point cannot pull the fit far."""
USUAL_TREE_SHARE = 0.8
"""Between two servers, NCCL's tuning expects 0.82 of an A100's `nvlink_rate` and 0.88 of an H100's."""
_RELEASE_ORDER = ("tree_share", "nvlink_rate_bps", "latency_scale", "network_latency_scale", "nic_share")
"""Of two keys that the logs cannot tell apart, the earlier is left alone."""


class Unknown(NamedTuple):
    name: str
    start: float
    least: float
    most: float

    def at(self, step: float) -> float:
        """Three digits are more than the logs can tell."""
        value = float(f"{min(max(self.start * math.exp(step), self.least), self.most):.3g}")
        return round(value) if self.name.endswith("_bps") else value

    def step_to(self, value: float) -> float:
        return math.log(max(value, self.least) / self.start)


class Hypothesis(NamedTuple):
    switches: Keys
    """The keys that are true or false."""
    departs: bool
    """Whether runs may have taken other algorithms than `auto` chooses."""


class Trial(NamedTuple):
    cost: float
    misfit: float
    """The smoothed mean error, which is the part of the cost that the logs decide."""
    keys: Keys
    departures: Mapping[int, Departure]
    """By curve."""
    hypothesis: Hypothesis


class Fitted(NamedTuple):
    keys: Keys
    departures: Mapping[int, Departure]
    unfixed: Sequence[str]
    """The keys that the logs cannot fix, which have the scenario's values."""
    rival: Keys
    """The rates of an equally good fit with other algorithms, where they differ."""


def fit(bench: Bench, points: Sequence[Point], sharing: int, tell: Callable[[str], None]) -> Fitted:
    search = _Search(bench, points, sharing, tell)
    search.explore()
    search.probe()
    search.refine()
    best, unfixed = search.release(search.best())
    return Fitted(best.keys, best.departures, unfixed, search.rival(best, unfixed))


class _Search:
    def __init__(self, bench: Bench, points: Sequence[Point], sharing: int, tell: Callable[[str], None]) -> None:
        self._bench = bench
        self._points = points
        self._sharing = sharing
        self._tell = tell
        self._unknowns = _unknowns(bench, points)
        self._measured_ps = np.array([point.measured_ps for point in points])
        self._surrogate = Surrogate(bench, [each.name for each in self._unknowns])
        self._alternatives = _alternatives(bench, points)
        self._trials: list[Trial] = []
        freedoms = [False, True] if self._alternatives else [False]
        self._hypotheses = [Hypothesis(each, departs) for departs in freedoms for each in _switches(bench, points)]
        self._start = {each.name: each.at(0) for each in self._unknowns} | dict(self._hypotheses[0].switches)

    def best(self, hypothesis: Hypothesis | None = None) -> Trial:
        trials = [trial for trial in self._trials if hypothesis in (None, trial.hypothesis)]
        return min(trials or self._trials, key=lambda trial: trial.cost)

    def explore(self) -> None:
        """Run the scenario's own keys, and then a first proposal under each hypothesis."""
        self._run(self._assess(self._start, {}, self._hypotheses[0], self._measured_ps))
        for hypothesis in self._hypotheses:
            self._run(self._propose(hypothesis, self._start, self._unknowns))

    def probe(self) -> None:
        """Run the best trial with each key moved in turn, which teaches the surrogate its slopes."""
        best = self.best()
        for unknown in self._unknowns:
            self._run(best._replace(keys=self._moved(best.keys, unknown, -PROBE_STEP)))

    def refine(self) -> None:
        """Run the most promising new proposal, for some rounds."""
        for _ in range(ROUNDS):
            contenders = sorted(self._hypotheses, key=lambda each: self.best(each).cost)[:CONTENDERS]
            proposals = [self._propose(each, self.best(each).keys, self._unknowns) for each in contenders]
            proposals.append(self._propose(contenders[0], self._start, self._unknowns))
            new = [each for each in proposals if not self._earlier(each) and each.cost < self.best().cost + ALIKE]
            if not new:
                return
            self._run(min(new, key=lambda trial: trial.cost))

    def release(self, best: Trial) -> tuple[Trial, list[str]]:
        """Give the scenario's value back to each key that the fit does as well without, and name those keys."""
        free, unfixed, worst_misfit = list(self._unknowns), [], best.misfit + ALIKE
        for unknown in sorted(self._unknowns, key=lambda each: _RELEASE_ORDER.index(each.name)):
            others = [each for each in free if each != unknown]
            if self._own_effect(best, unknown, others) >= LEAST_EFFECT:
                continue
            held = {**best.keys, unknown.name: getattr(self._bench.gpu, unknown.name)}
            trial = self._run(best._replace(keys=held))
            if trial.misfit > worst_misfit and others:
                trial = self._run(self._propose(best.hypothesis, held, others))
            if trial.misfit <= worst_misfit:
                best, free = trial, others
                unfixed.append(unknown.name)
        points = with_departures(self._points, best.departures)
        estimates = self._bench.estimate(best.keys, points)
        for name in best.hypothesis.switches:
            if self._bench.estimate({**best.keys, name: not best.keys[name]}, points) == estimates:
                best = best._replace(keys={**best.keys, name: getattr(self._bench.gpu, name)})
                unfixed.append(name)
        return best, unfixed

    def rival(self, best: Trial, unfixed: Sequence[str]) -> Keys:
        """Return the rates that differ in the best fit with other algorithms, if that fit is as good."""
        rates = [name for name in ("nic_share", "nvlink_rate_bps") if name in best.keys and name not in unfixed]
        for trial in sorted(self._trials, key=lambda trial: trial.misfit):
            if trial.misfit > best.misfit + ALIKE or trial.departures.keys() == best.departures.keys():
                continue
            factors = {name: trial.keys[name] / best.keys[name] for name in rates}
            if far := [name for name, factor in factors.items() if max(factor, 1 / factor) > RIVAL_FACTOR]:
                return {name: trial.keys[name] for name in far}
        return {}

    def _own_effect(self, trial: Trial, unknown: Unknown, others: Sequence[Unknown]) -> float:
        """Return the most that a probe of a key moves any time, after the other keys have undone what they can."""
        self._surrogate.centre_on(trial.keys)
        points = with_departures(self._points, trial.departures)

        def effect(each: Unknown) -> Floats:
            low, high = (self._moved(trial.keys, each, step) for step in (-PROBE_STEP / 5, PROBE_STEP / 5))
            span = math.log(high[each.name] / low[each.name])
            if not span:
                return np.zeros(len(points))
            change = np.log(self._surrogate.times_ps(high, points) / self._surrogate.times_ps(low, points))
            return np.asarray(change * PROBE_STEP / span)

        own = effect(unknown)
        if others:
            # The damping stops a key with little effect from undoing a large one by an absurd move.
            effects = np.column_stack([effect(each) for each in others])
            damping = LEAST_EFFECT**2 * np.eye(len(others))
            own = own - effects @ np.linalg.solve(effects.T @ effects + damping, effects.T @ own)
        return float(np.abs(own).max())

    def _moved(self, keys: Keys, unknown: Unknown, step: float) -> Keys:
        return {**keys, unknown.name: unknown.at(unknown.step_to(keys[unknown.name]) + step)}

    def _earlier(self, proposal: Trial) -> Trial | None:
        same = (each for each in self._trials if (each.keys, each.departures) == (proposal.keys, proposal.departures))
        return next(same, None)

    def _run(self, proposal: Trial) -> Trial:
        """Return a proposal with the cost that packet runs give it."""
        if earlier := self._earlier(proposal):
            return earlier
        points = with_departures(self._points, proposal.departures)
        times_ps = [timed.time_ps for timed in self._bench.simulate(proposal.keys, points, self._sharing)]
        self._surrogate.learn(proposal.keys, points, times_ps)
        trial = self._assess(proposal.keys, proposal.departures, proposal.hypothesis, np.array(times_ps))
        self._trials.append(trial)
        self._tell(f"trial {len(self._trials)}: mean error {np.abs(times_ps / self._measured_ps - 1).mean():.1%}")
        return trial

    def _propose(self, hypothesis: Hypothesis, origin: Keys, free: Sequence[Unknown]) -> Trial:
        """Search the surrogate from `origin`, moving only the `free` keys."""
        self._surrogate.centre_on(self.best(hypothesis).keys)

        def guess(steps: Any) -> Trial:
            moved = {each.name: each.at(step) for each, step in zip(free, steps, strict=True)}
            return self._guess({**origin, **moved, **hypothesis.switches}, hypothesis)

        first = np.array([each.step_to(origin[each.name]) for each in free])
        options = {"initial_simplex": first - 0.3 * np.eye(len(free) + 1, len(free)), "maxfev": SEARCH_STEPS}
        options |= {"xatol": 0.003, "fatol": 1e-5}
        return guess(minimize(lambda steps: guess(steps).cost, first, method="Nelder-Mead", options=options).x)

    def _guess(self, keys: Keys, hypothesis: Hypothesis) -> Trial:
        """Return the surrogate's verdict on some keys, with the departure that suits each curve best."""
        usual_ps = self._surrogate.times_ps(keys, self._points)
        times_ps, departures = usual_ps.copy(), {}
        gains: dict[int, float] = {}
        too_fast = keys.get("nvlink_rate_bps", 0) > NVLINK_HEADROOM * self._bench.gpu.nvlink_rate_bps
        for curve, algorithm, places, points in self._alternatives if hypothesis.departs else ():
            if too_fast and self._bench.layout(points[0]).local:
                continue
            other_ps, measured_ps = self._surrogate.times_ps(keys, points), self._measured_ps[places]
            saved = (_errors(usual_ps[places], measured_ps) - _errors(other_ps, measured_ps)) / len(self._points)
            # The sizes are in falling order, so each sum is the gain of departing from that size upwards.
            sums = np.cumsum(saved)
            last = int(sums.argmax())
            if sums[last] > gains.get(curve, CHANGE_COST):
                gains[curve] = sums[last]
                departures[curve] = Departure(algorithm, points[last].size_bytes)
                times_ps[places] = usual_ps[places]
                times_ps[places[: last + 1]] = other_ps[: last + 1]
        return self._assess(keys, departures, hypothesis, times_ps)

    def _assess(
        self, keys: Keys, departures: Mapping[int, Departure], hypothesis: Hypothesis, times_ps: Floats
    ) -> Trial:
        misfit = float(_errors(times_ps, self._measured_ps).mean())
        moved = sum(abs(each.step_to(keys[each.name])) for each in self._unknowns)
        changes = len(departures) + sum(keys[name] != self._start[name] for name in hypothesis.switches)
        return Trial(misfit + PULL * moved + CHANGE_COST * changes, misfit, keys, departures, hypothesis)


def _errors(times_ps: Floats, measured_ps: Floats) -> Floats:
    return np.asarray(np.hypot(np.log(times_ps / measured_ps), SMOOTHING))


class _Alternative(NamedTuple):
    """The points of one curve, largest first, with one algorithm forced on them."""

    curve: int
    algorithm: str
    places: list[int]
    points: list[Point]


def _alternatives(bench: Bench, points: Sequence[Point]) -> list[_Alternative]:
    """Return an entry for each algorithm of each curve on which NCCL had a choice."""
    alternatives = []
    for curve, point in {point.curve: point for point in points}.items():
        algorithms = candidates(point, bench.layout(point))
        places = [place for place in reversed(range(len(points))) if points[place].curve == curve]
        for algorithm in algorithms if len(algorithms) > 1 else ():
            own = [forced(points[place], algorithm) for place in places]
            alternatives.append(_Alternative(curve, algorithm, places, own))
    return alternatives


def _unknowns(bench: Bench, points: Sequence[Point]) -> list[Unknown]:
    """Only the keys of links that the logs use."""
    gpu, layouts = bench.gpu, [bench.layout(point) for point in points]
    unknowns = [Unknown("latency_scale", max(gpu.latency_scale, 0.1), 0.1, 20)]
    if bench.sets_nvlink and not all(layout.spread for layout in layouts):
        rate_bps = gpu.nvlink_rate_bps
        unknowns.append(Unknown("nvlink_rate_bps", rate_bps, rate_bps / 20, rate_bps * 2))
    if not all(layout.local for layout in layouts):
        unknowns.append(Unknown("network_latency_scale", max(gpu.network_latency_scale, 0.1), 0.1, 20))
        unknowns.append(Unknown("nic_share", gpu.nic_share, 0.05, 1))
    if _has_chains(bench, points):
        unknowns.append(Unknown("tree_share", gpu.tree_share if gpu.tree_share < 1 else USUAL_TREE_SHARE, 0.1, 1))
    return unknowns


def _switches(bench: Bench, points: Sequence[Point]) -> list[dict[str, Any]]:
    """Each way to set the keys that are true or false, the scenario's own first."""
    names = ["network_ll128"] * (not all(bench.layout(point).local for point in points))
    names += ["nvls_tree"] * (bench.gpu.nvls and _has_chains(bench, points))
    values = [(own := getattr(bench.gpu, name), not own) for name in names]
    return [dict(zip(names, chosen, strict=True)) for chosen in product(*values)]


def _has_chains(bench: Bench, points: Sequence[Point]) -> bool:
    """Whether an all-reduce uses both NVLink and the network."""
    layouts = [bench.layout(point) for point in points if point.op == "all-reduce"]
    return any(not layout.local and not layout.spread for layout in layouts)
