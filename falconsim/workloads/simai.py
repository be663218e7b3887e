"""An AICB workload, run in SimAI's order and with its blocking."""

from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

from falconsim.errors import InputError, warn
from falconsim.scenario.traces import SimaiJob
from falconsim.topologies.delays import PairDelay
from falconsim.tree.job import Job, Phase
from falconsim.units import MAX_PS, NS, show_time
from falconsim.workloads.servers import Site
from falconsim.workloads.simai_groups import Collective, Groups

LEAST_FORWARD_BYTES = 4096  # SimAI raises smaller forward collectives to this
STAGE_PS = NS  # SimAI's cost of moving to the next stage
MAX_REPLAYED_ROWS = 400_000


class Stage(NamedTuple):
    compute_ps: int
    collective: Collective | None


class Row(NamedTuple):
    name: str
    forward: Stage
    input_gradient: Stage
    weight_gradient: Stage
    delay_ps: int
    """After each collective of the row."""


@dataclass(frozen=True)
class Workload:
    rows: tuple[Row, ...]
    one_by_one: bool
    """A micro-benchmark: only the weight-gradient collectives, in file order, each awaited."""
    tp: int
    ep: int
    pp: int
    gpus: int | None
    checkpoints: tuple[int, ...]
    recomputations: tuple[int, ...]
    """Rows before whose backward pass the forward pass is replayed from the last checkpoint."""


def build(spec: SimaiJob, site: Site, job: Job, workload: Workload, delays: PairDelay) -> None:
    stages = (stage for row in workload.rows for stage in (row.forward, row.input_gradient, row.weight_gradient))
    computes = not workload.one_by_one and any(stage.compute_ps for stage in stages)
    gpus = site.place(spec, spec.gpus, computing=None if computes else ())
    if workload.gpus not in (None, len(gpus)):
        warn(f"{spec.path} was written for {workload.gpus} GPUs and runs on {len(gpus)}; `gpus` sets the job's size")
    if workload.pp > 1:
        warn(f"{spec.path} has pp: {workload.pp} but holds no pipeline sends; as in SimAI, all GPUs run as one stage")
    groups = Groups(job, site, gpus, workload.tp, workload.ep, spec.send_latency_ps, delays)
    writer = _Writer(job, gpus, groups)
    if workload.one_by_one:
        writer.program.phase = Phase(0, "collectives")
        for row in workload.rows:
            writer.run(row, row.weight_gradient)
    else:
        _train(writer, workload)
    writer.finish()
    if groups.skipped:
        warn(f"{spec.path}: {groups.skipped} collectives are on groups of one GPU, so they send nothing")


def _train(writer: "_Writer", workload: Workload) -> None:
    replays = _replays(workload)
    writer.program.phase = Phase(0, "forward")
    for row in workload.rows:
        writer.run(row, _raised(row.forward))
    writer.program.phase = Phase(0, "backward")
    for number, row in reversed(list(enumerate(workload.rows))):
        for replayed in replays.get(number, ()):
            writer.run(workload.rows[replayed], _raised(workload.rows[replayed].forward))
        writer.run(row, row.input_gradient)
        writer.run(row, row.weight_gradient, blocking=False)


def _replays(workload: Workload) -> dict[int, range]:
    replays = {}
    for row in workload.recomputations:
        if not (earlier := bisect_right(workload.checkpoints, row)):
            raise InputError(f"row {row} starts a recomputation, but no checkpoint comes before it; add one")
        replays[row] = range(workload.checkpoints[earlier - 1], row)
    if (count := sum(map(len, replays.values()))) > MAX_REPLAYED_ROWS:
        raise InputError(f"recomputation replays {count:,} rows, above the limit of {MAX_REPLAYED_ROWS:,}")
    return replays


def _raised(stage: Stage) -> Stage:
    if stage.collective and stage.collective.size_bytes < LEAST_FORWARD_BYTES:
        return Stage(stage.compute_ps, stage.collective._replace(size_bytes=LEAST_FORWARD_BYTES))
    return stage


class _Writer:
    """The one program of all GPUs. Compute between collectives is summed into a single step."""

    def __init__(self, job: Job, gpus: list[int], groups: Groups) -> None:
        self.program = job.program(gpus)
        self._groups = groups
        self._last: list[int] = []
        self._pending_ps = self._total_ps = 0

    def run(self, row: Row, stage: Stage, *, blocking: bool = True) -> None:
        self._wait(stage.compute_ps)
        if found := stage.collective and self._groups.find(stage.collective, queued=not blocking):
            if blocking:
                self._last = [self.program.operate(*found, self._last, compute_ps=self._pending_ps, name=row.name)]
                self._pending_ps = 0
                self._wait(row.delay_ps)
            else:
                self.finish()
                self.program.compute(row.delay_ps, [self.program.operate(*found, self._last, name=row.name)])
        self._wait(STAGE_PS)

    def finish(self) -> None:
        self._last = [self.program.compute(self._pending_ps, self._last)]
        self._pending_ps = 0

    def _wait(self, duration_ps: int) -> None:
        self._pending_ps += duration_ps
        self._total_ps += duration_ps
        if self._total_ps > MAX_PS:
            raise InputError(f"the compute times add up to over {show_time(MAX_PS)}; they should be nanoseconds")
