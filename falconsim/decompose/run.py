"""A run with short cuts: the sweep goes as far as it can, and the scheduler runs the executions that it waits for."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from falconsim.decompose.board import Board
from falconsim.decompose.demand import execute_all
from falconsim.decompose.execution import Execution
from falconsim.decompose.footprints import survey_all
from falconsim.decompose.news import tell
from falconsim.decompose.stored import Store
from falconsim.decompose.sweep import DONE, FAILED, FULL, LATE, STOPPED, WAITING, run_sweep
from falconsim.decompose.tables import make_room, make_sweep
from falconsim.engine.findings import Findings
from falconsim.engine.model import Model, Progress, Status
from falconsim.engine.timeline import Effort, Timeline
from falconsim.engine.trouble import Trouble
from falconsim.errors import InputError, Interrupted, SimulationError
from falconsim.kernels.core.kernel import Kernel
from falconsim.kernels.jit.intrinsics import address_of
from falconsim.kernels.layout import COUNTERS, NONE
from falconsim.tree.walk import begin
from falconsim.tree.walker import Walker

LARGE_HOPS = 10_000_000
_STATUS_S = 0.02


class Scheduler(Protocol):
    has_spare_ranks: bool

    @property
    def congested(self) -> bool: ...

    def work(self, board: Board, awaited: list[Execution], breathe: Callable[[], None]) -> None:
        """Run or hand out a slice of each. Returns once there is news, and calls `breathe` often meanwhile."""

    def poll(self, board: Board) -> None:
        """Take in what other ranks have found, and give them more."""

    def forget(self) -> None:
        """Drop all executions, before another run."""

    def latest_kernel(self, execution: Execution) -> Kernel | None:
        """The furthest whole state that this rank has of it."""


class Keeper(Protocol):
    """Saves a run, so that it can be resumed."""

    def save(self, run: "Run") -> None: ...

    def save_if_due(self, run: "Run") -> None: ...

    def forget_run(self) -> None: ...


def load_sweep() -> None:
    """Compile it, or read it from the cache, so that a run's time can leave that out."""
    for function in (run_sweep, tell, survey_all, begin):
        address_of(function)


class Run:
    def __init__(self, model: Model, *, reuse: bool, stop_ps: int | None = None) -> None:
        network, self._model, self._reuse = model.catalog.network, model, reuse
        self._walker, findings = Walker(model.tree, model.scenario.seed), Findings(model)
        sweep = make_sweep(network, self._walker.walk)
        sweep.cursor.reuse, sweep.cursor.stop_ps = reuse, network.limits.stop_ps if stop_ps is None else stop_ps
        sweep.cursor.large_hops = LARGE_HOPS
        self.board = Board(sweep, findings, Effort(subtasks=0, subtasks_executed=0))
        repeats = np.bincount(model.tree.operation_shape, minlength=len(network.shapes))
        repeats = repeats * sweep.footprints["pooled"].astype(float)
        self._fabric_operations, self._fabric_hops = max(1, repeats.sum()), max(1, sweep.footprints["hops"] @ repeats)
        self._status, self._status_s = Status(0, len(findings.outcome_of), 0), 0.0

    def to_end(
        self, scheduler: Scheduler, store: Store | None, progress: Progress, keeper: Keeper | None = None
    ) -> Timeline:
        board, cursor = self.board, self.board.sweep.cursor
        board.open(store)
        self._status_s = 0.0
        cursor.has_cache, cursor.lists_all = store is not None, scheduler.has_spare_ranks

        def breathe() -> None:
            progress(self._update_status(scheduler))

        try:
            while (status := self._sweep()) not in (DONE, STOPPED):
                if status == WAITING:
                    scheduler.work(board, board.awaited(), breathe)
                elif status == FAILED and (stop_ps := self._heed_failure()) is not None:
                    scheduler.forget()
                    return Run(self._model, reuse=self._reuse, stop_ps=stop_ps).to_end(scheduler, store, progress)
                else:
                    scheduler.poll(board)
                breathe()
                if keeper:
                    keeper.save_if_due(self)
            if keeper:
                keeper.forget_run()
                keeper = None
            return self._finish() if status == DONE else self._stop(scheduler, breathe)
        except Interrupted as interruption:
            if keeper:
                keeper.save(self)
            return replace(self._cut_short(scheduler, self._status.now_ps), failure=str(interruption))

    def _sweep(self) -> int:
        sweep = self.board.sweep
        while (status := run_sweep(sweep)) == FULL:
            make_room(sweep, int(sweep.cursor.wanted_rows))
        if status == LATE:
            raise SimulationError("a fault in falconsim would start an operation late; --monolithic avoids it")
        self.board.hear_sweep()
        return status

    def _heed_failure(self) -> int | None:
        """The run stops at the failure. If the sweep has gone past it, returns the stop time for running again."""
        cursor = self.board.sweep.cursor
        failure, cursor.failed = self.board.executions[cursor.failed].failure, NONE
        assert failure
        if isinstance(failure.cause, str):
            raise InputError(failure.cause)
        if max(cursor.undisturbed_ps, cursor.verified_ps) > failure.at_ps:
            return failure.at_ps
        cursor.now_ps = cursor.stop_ps = cursor.deadline_ps = failure.at_ps
        return None

    def _own_executions(self) -> list[Execution]:
        rows = self.board.sweep.executions
        return [execution for number, execution in self.board.executions.items() if rows[number].subtask != NONE]

    def _finish(self) -> Timeline:
        for execution in self._own_executions():  # These have kept their links.
            self.board.conclude(execution)
            self.board.effort.subtasks += 1
        return self._timeline(None, None)

    def _stop(self, scheduler: Scheduler, breathe: Callable[[], None]) -> Timeline:
        board, sweep, stop_ps = self.board, self.board.sweep, int(self.board.sweep.cursor.stop_ps)
        make_room(sweep, int(sweep.used.running + sweep.used.subtasks))
        execute_all(sweep)
        board.hear_sweep()
        executions = self._own_executions()
        board.close()
        for execution in executions:
            execution.rewind(stop_ps)
            execution.end_ps = stop_ps
        while behind := [each for each in executions if not (each.is_at_end or each.failure)]:
            awaited = [guest for each in behind for guest in board.with_guests(each) if guest.can_run()]
            scheduler.work(board, awaited, breathe)
        troubles = [
            each.failure.cause for each in executions if each.failure and isinstance(each.failure.cause, Trouble)
        ]
        return self._cut_short(scheduler, stop_ps, executions, min(troubles, default=None))

    def _cut_short(
        self,
        scheduler: Scheduler,
        at_ps: int,
        executions: list[Execution] | None = None,
        trouble: Trouble | None = None,
    ) -> Timeline:
        findings = self.board.findings
        sweep = self.board.sweep
        gathered = sweep.walk.batch.entries["subject"][: sweep.walk.batch.size.entries]
        findings.note_unstarted_messages(np.concatenate([np.flatnonzero(sweep.running_of), gathered]))
        for execution in self._own_executions() if executions is None else executions:
            if kernel := scheduler.latest_kernel(execution):
                findings.add_counts(*kernel.counts())
                findings.note_operations(kernel)
                findings.samples += [batch.rows for batch in execution.samples]
                self.board.effort.subtasks += 1
                self.board.effort.subtasks_executed += 1
        return self._timeline(at_ps, trouble)

    def _timeline(self, stopped_ps: int | None, trouble: Trouble | None) -> Timeline:
        sweep, effort, findings = self.board.sweep, self.board.effort, self.board.findings
        effort.subtasks += int(sweep.tally.subtasks)
        effort.largest_subtask, effort.joins = int(sweep.tally.largest), int(sweep.tally.joins)
        effort.buffer_merges = int(sweep.tally.buffer_merges)
        findings.add_counts(np.arange(len(sweep.counts)), np.asarray(sweep.counts).view(int).reshape(-1, len(COUNTERS)))
        return findings.timeline(self._walker, effort, stopped_ps, trouble)

    def _share(self) -> float:
        """Operations count as much as packet-hops, since the largest are often reused or skipped at no cost."""
        tally = self.board.sweep.tally
        open_hops = sum(each.last.open_hops for each in self._own_executions() if each.last)
        open_share = min(1, open_hops / max(1, tally.started_hops - tally.drained_hops))
        operations = tally.drained + (tally.started - tally.drained) * open_share
        hops = tally.drained_hops + open_hops
        return min(1.0, float(operations / self._fabric_operations + hops / self._fabric_hops) / 2)

    def _update_status(self, scheduler: Scheduler) -> Status:
        """Rollbacks would make the figures fall, so each keeps its highest value."""
        sweep, before = self.board.sweep, self._status
        if time.monotonic() < self._status_s + _STATUS_S:
            return before
        cursor, self._status_s = sweep.cursor, time.monotonic()
        now_ps = min(int(cursor.now_ps), int(cursor.fabric_known_ps), int(cursor.known_ps))
        self._status = Status(
            int(sweep.walk.place.started),
            before.operations,
            max(before.now_ps, now_ps),
            self.board.effort.packet_hops_executed,
            max(before.share, self._share()),
            scheduler.congested,
        )
        return self._status
