"""The algorithm and protocol of a measured point, within the limits of its run."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from falconsim.scenario.collective import NcclSettings
from falconsim.studies.calibration.points import Point
from falconsim.studies.transfers import transfer_ps
from falconsim.workloads.collectives.layout import Layout
from falconsim.workloads.collectives.nccl import Nccl, Tuned
from falconsim.workloads.collectives.registry import built_in
from falconsim.workloads.servers import Site


class Choice(NamedTuple):
    algorithm: str
    protocol: str


class Departure(NamedTuple):
    """An algorithm that a run took in place of the choice of `auto`, from one size upwards."""

    algorithm: str
    least_bytes: int


class Chooser:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._planners: dict[Choice, Nccl] = {}

    def tune(self, point: Point, layout: Layout) -> Tuned:
        """Return the choice of `auto` if the run allowed it, and otherwise the fastest that it allowed."""
        usual = self._tuned(point, layout, Choice("auto", "auto"))
        algorithms, protocols = point.limits.algorithms, point.limits.protocols
        algorithm_fits = algorithms is None or usual.algorithm in algorithms
        protocol_fits = protocols is None or usual.protocol.name in protocols
        # NCCL's variables do not apply to the sends of an all-to-all or a send-receive.
        if usual.algorithm == "direct" or (algorithm_fits and protocol_fits):
            return usual
        tuned = [
            self._tuned(point, layout, Choice(algorithm, protocol))
            for algorithm in candidates(point, layout)
            for protocol in protocols or ["auto"]
        ]
        allowed = [each for each in tuned if not protocols or each.protocol.name in protocols]
        return min(allowed or tuned, key=transfer_ps)

    def _tuned(self, point: Point, layout: Layout, choice: Choice) -> Tuned:
        if choice not in self._planners:
            self._planners[choice] = Nccl(self._site, _settings(choice))
        return self._planners[choice].tune(point.op, point.size_bytes, layout)


@cache
def _settings(choice: Choice) -> NcclSettings:
    return NcclSettings.model_validate(choice._asdict())


def candidates(point: Point, layout: Layout) -> list[str]:
    """Return the algorithms that NCCL may have taken for a point. Where none is allowed, it takes a ring."""
    allowed = point.limits.algorithms
    able = [
        each
        for name, each in built_in().items()
        if point.op in each.ops
        and (allowed is None or name in allowed)
        and not each.misfit(point.op, point.size_bytes, layout)
    ]
    usual = [each for each in able if each.automatic(point.op, layout)]
    return [each.name for each in usual or able] or ["ring"]


def forced(point: Point, algorithm: str) -> Point:
    return point._replace(limits=point.limits._replace(algorithms=(algorithm,)))


def with_departures(points: Sequence[Point], departures: Mapping[int, Departure]) -> list[Point]:
    """Return the points with the algorithms that were fitted to their curves."""
    changed = []
    for point in points:
        departure = departures.get(point.curve)
        departs = departure and point.size_bytes >= departure.least_bytes
        changed.append(forced(point, departure.algorithm) if departure and departs else point)
    return changed
