"""An execution: the kernel of one sub-task, which goes on slice by slice and takes joiners as they come.

It is safe up to the earliest time at which a joiner could come. Beyond that it speculates: a joiner in its past rolls
it back to a checkpoint. What it may put at risk is its *credit*, a small share of the work that it has done since its
last rollback. So little is thrown away, whatever the traffic.
"""

import math
import time
from bisect import insort
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from falconsim.decompose.slices import Failure, Finding, Slice
from falconsim.kernels.core.kernel import Checkpoint
from falconsim.kernels.layout import LONG_AGO, NEVER, Report, Start
from falconsim.kernels.ragged import joined

WORK_PER_CREDIT = 16
LEAST_SLICE, MOST_SLICE = 16_000, 6_000_000
"""In events, as is credit. A shorter slice would mostly be overhead, and a longer one would keep others waiting."""
MOST_CREDIT = 2 * MOST_SLICE
CHECKPOINT_S = 20.0
_BYTES_PER_EVENT = 4
"""A kernel runs an event for so many of its bytes between checkpoints, which keeps their cost to a few percent."""
_COPIED_PER_EVENT = 400
"""Copying so many bytes takes as long as an event."""
_MOST_PATIENCE = 32
_SPARSE_EVENTS = 100
"""In each window. With fewer, visiting cells costs more than it saves."""
_FREE_BYTES = 1 << 21
"""Copying so many costs less than the rest of a slice's overhead."""
_NO_STARTS, _NO_REPORTS = Start.rows(0), Report.rows(0)


class Saved(NamedTuple):
    """A checkpoint, and how far the execution had come."""

    now_ps: int
    state: Checkpoint | None
    events: int = 0
    hops: int = 0
    guests: int = 0
    drew: bool = False


class Batch(NamedTuple):
    """Reports or samples, and the events that had run when they were in."""

    events: int
    rows: Any


@dataclass(eq=False)
class Guest:
    at_ps: int
    execution: "Execution | None"
    """None once no rollback can reach back to its adoption."""


class Execution:
    def __init__(self, number: int) -> None:
        self.number, self.now_ps, self.end_ps = number, LONG_AGO, NEVER
        self.starts, self.guests, self.adopted = _NO_STARTS, list[Guest](), 0
        self.ranks: tuple[int, ...] = ()
        """Those that hold its kernel. With none, the next slice begins from the last checkpoint."""
        self.running = False
        self.safe_ps = self.settled_ps = LONG_AGO
        """Before the first, no other sub-task can bring it a joiner. Before the second, nor can it itself."""
        self.joiner_ps = LONG_AGO
        """An operation waits to join it then, unless it has drained."""
        self.may_start_at_once = self.is_ahead_of_sweep = False
        self.is_alone = False
        """Nothing else runs or will start."""
        self.events = self.hops = self.hops_discarded = self.rollbacks = self.operations = self.size_bytes = 0
        self.credit, self.expected_hops, self.drew, self._adopting = 2 * LEAST_SLICE, NEVER, False, 0
        self.failure: Failure | None = None
        self.last: Finding | None = None
        self.reports, self.samples, self._told = list[Batch](), list[Batch](), 0
        self._history, self._is_sparse, self._has_skipped = _NO_REPORTS, False, False
        self._saved, self._saved_s, self._steps = [Saved(LONG_AGO, None)], time.monotonic(), list[tuple[int, int]]()
        self._events_per_ps, self._careful_ps, self._changed_ps = 0.0, LONG_AGO, NEVER

    def expect(self, hops: int) -> None:
        """A new execution gets credit in advance."""
        self.expected_hops = hops
        if not self.events and not self.rollbacks:
            self.credit = 2 * LEAST_SLICE + min(4 * hops // WORK_PER_CREDIT, MOST_SLICE // WORK_PER_CREDIT)

    def join(self, starts: Any) -> None:
        """They are in order, but may begin before others that are still to start."""
        self.rewind(int(starts[0].at_ps))
        late = len(self.starts) and starts[0].serial < self.starts[-1].serial
        self.starts = joined([self.starts, starts], Start.dtype) if len(self.starts) else starts
        self.starts = self.starts[np.argsort(self.starts["serial"])] if late else self.starts
        self.operations += len(starts)

    def adopt(self, guest: "Execution", at_ps: int) -> None:
        """Each runs alone up to this time, and from then on the guest's operations run here."""
        guest.rewind(at_ps)
        self.rewind(at_ps)  # The sweep has forgotten its later milestones, even if the guest starts after those.
        if not guest.events and not guest.guests and self.now_ps <= guest.starts[0].at_ps:
            at_ps = LONG_AGO
        later = int(guest.starts["at_ps"].searchsorted(at_ps))
        if later < len(guest.starts):
            self.join(guest.starts[later:])
        moved = [each for each in guest.guests[guest.adopted :] if each.at_ps >= at_ps]
        guest.starts, guest.guests = guest.starts[:later], guest.guests[: len(guest.guests) - len(moved)]
        guest.end_ps, self.operations = at_ps, self.operations + guest.operations
        for each in [*moved, *[Guest(at_ps, guest)] * bool(guest.events or len(guest.starts) or guest.guests)]:
            self.rewind(each.at_ps)
            insort(self.guests, each, self.adopted, key=lambda other: other.at_ps)

    def rewind(self, at_ps: int) -> None:
        """Something changes at this time."""
        self._changed_ps = min(self._changed_ps, at_ps)
        if at_ps < self.now_ps:
            while self._saved[-1].now_ps > at_ps:
                self._saved.pop()
            self.rollbacks, self.credit = self.rollbacks + 1, 0
            self.restore()

    def restore(self) -> None:
        """Go back to the last checkpoint."""
        saved = self._saved[-1]
        self.hops_discarded += self.hops - saved.hops
        self.now_ps, _, self.events, self.hops, self.adopted, self.drew = saved
        self.ranks, self.failure, self.last, self._changed_ps = (), None, None, LONG_AGO
        self.reports, self.samples = (
            [b for b in rows if b.events <= saved.events] for rows in (self.reports, self.samples)
        )
        self._steps, self._told = [step for step in self._steps if step[1] <= saved.events], 0
        self._history = _NO_REPORTS

    def leave_ranks(self) -> None:
        """The run has been resumed, so only its checkpoints are left."""
        self.ranks, self.running, self._saved_s = (), False, time.monotonic()
        if not (self.is_saved or self.is_idle or self.failure):
            self.restore()

    @property
    def is_saved(self) -> bool:
        """Whether its last checkpoint is its present state, so that any rank can go on from there."""
        return self._saved[-1].events == self.events

    @property
    def is_long(self) -> bool:
        """Whether its slices are worth a message to another rank."""
        return min(self.last.work.events if self.last else NEVER, self.expected_hops) >= LEAST_SLICE // 4

    @property
    def is_undisturbed(self) -> bool:
        """Whether it has run for long, or is expected to, with no rollback. Only then can splitting it pay."""
        return self.credit >= 4 * LEAST_SLICE

    @property
    def is_overdue(self) -> bool:
        """Whether a killed run would lose too much of it."""
        return time.monotonic() > self._saved_s + CHECKPOINT_S

    @property
    def state(self) -> Checkpoint | None:
        return self._saved[-1].state

    @property
    def is_idle(self) -> bool:
        """All that it has been given has drained."""
        drained = self.last is not None and self.last.counts is not None
        return drained and self.adopted == len(self.guests) and not len(self._pending())

    @property
    def is_at_end(self) -> bool:
        """With a checkpoint, from which it can be adopted or read."""
        arrived = self.is_idle or (self.now_ps >= self.end_ps and self.adopted == len(self.guests))
        return arrived and self.is_saved and not self.running

    def waiting_guests(self) -> list["Execution"]:
        return [
            each.execution for each in self.guests[self.adopted :] if each.execution and not each.execution.is_at_end
        ]

    def can_run(self) -> bool:
        if self.running or self.failure or (self.is_idle if self.end_ps == NEVER else self.is_at_end):
            return False
        return not self._is_at_guest() or self._guests_ready() > self.adopted

    def has_credit(self, verified_ps: int) -> bool:
        """Whether it may go on although the sweep does not wait for it. It also forgets what no rollback can reach."""
        while len(self._saved) > 1 and self._saved[1].now_ps <= min(verified_ps, self.end_ps - 1):
            self._forget_oldest()
        while len(self._steps) > 1 and self._steps[1][0] <= verified_ps:
            del self._steps[0]
        sure = self._steps[0][1] if self._steps and self._steps[0][0] <= verified_ps else 0
        may_go_on = self.now_ps < self.safe_ps or self._may_speculate(len(self.ranks))
        return self.is_ahead_of_sweep or (may_go_on and self.events - sure < max(self.credit, LEAST_SLICE))

    def next_slice(self, ranks: tuple[int, ...], parts: int, checkpoint: bool) -> Slice:
        """Ranks other than the present ones are allowed only if it `is_saved`."""
        if not (self.ranks or self.is_saved):
            self.restore()
        first_ps = min([*self.starts["at_ps"][:1].tolist(), *(guest.at_ps for guest in self.guests[:1])], default=0)
        origin = None if ranks == self.ranks else self.state or first_ps
        ready = self._guests_ready() if self._is_at_guest() else self.adopted
        guests = [each.execution.state for each in self.guests[self.adopted : ready] if each.execution]
        until_ps = min(self.end_ps, self.guests[ready].at_ps if ready < len(self.guests) else NEVER)
        until_ps, events = self._reach(until_ps, parts)
        unsaved = self.events + (self.last.work.events if self.last else 0) - self._saved[-1].events
        can_roll_back = not (self.is_ahead_of_sweep or self.is_alone)
        due = can_roll_back and unsaved >= self._checkpoint_gap(parts)
        self.ranks, self.running, self._changed_ps, self._adopting = ranks, True, NEVER, ready
        return Slice(
            self.number,
            origin,
            [state for state in guests if state],
            self.guests[self.adopted].at_ps if guests else self.now_ps,
            self._pending(),
            until_ps,
            events,
            one_cell=(self.needs_one_cell or self._is_sparse) and parts == 1,
            settled_ps=self.settled_ps if self.operations > 1 and self.end_ps == NEVER else NEVER,
            takes_checkpoint=checkpoint or due or self.end_ps < NEVER,
        )

    def _reach(self, until_ps: int, parts: int) -> tuple[int, int]:
        """How far the next slice goes, in time and in events. It speculates only if the safe stretch is too short."""
        if self.is_ahead_of_sweep:
            return until_ps, MOST_SLICE
        if self.now_ps < self.joiner_ps < until_ps:
            until_ps = self.joiner_ps
        safe_events = (self.safe_ps - self.now_ps) * self._events_per_ps if self.events else 2 * self.expected_hops
        # A skip ends with its slice, so a kernel that has found a period gains far more from a long one.
        is_cramped = (safe_events < LEAST_SLICE // 2 or self._has_skipped) and self._may_speculate(parts)
        if self.end_ps == NEVER and self.safe_ps < until_ps and (self.now_ps >= self.safe_ps or is_cramped):
            events = max(self.credit // 2, LEAST_SLICE // WORK_PER_CREDIT) + max(0, min(int(safe_events), LEAST_SLICE))
            return until_ps, min(events, MOST_SLICE)
        until_ps = min(until_ps, self.safe_ps) if self.end_ps == NEVER else until_ps
        return until_ps, min(max(self.credit // 2, WORK_PER_CREDIT * LEAST_SLICE), MOST_SLICE)

    @property
    def needs_one_cell(self) -> bool:
        """To stop exactly at a failure, or at leaves that have proved to bring joiners within one window."""
        return self.now_ps <= self._careful_ps > LONG_AGO or (self.may_start_at_once and self.rollbacks > 0)

    def take(self, piece: Slice, finding: Finding) -> bool:
        """Returns whether the finding stands. Its reports name outcomes by number."""
        self.running, failure = False, finding.failure
        if failure and not failure.cause:
            self._careful_ps = failure.at_ps
        if (failure.at_ps if failure else finding.now_ps) > self._changed_ps or (failure and not failure.cause):
            self.hops_discarded += finding.work.hops
            self.restore()
            return False
        began_ps = self.now_ps if self.events else max([0, *piece.starts["at_ps"][:1].tolist()])
        self._events_per_ps = finding.work.events / max(1, finding.now_ps - began_ps)
        self.events, self.hops = self.events + finding.work.events + 1, self.hops + finding.work.hops
        self.now_ps, self.failure, self.last = failure.at_ps if failure else finding.now_ps, failure, finding
        self.credit = min(self.credit + (finding.work.events + LEAST_SLICE) // WORK_PER_CREDIT, MOST_CREDIT)
        self.drew, self.size_bytes = self.drew or finding.work.draws > 0, finding.size_bytes
        self._has_skipped = finding.work.skips > 0 or (self._has_skipped and finding.may_recur)
        if windows := finding.work.windows:
            self._is_sparse = finding.work.events < windows * _SPARSE_EVENTS * (2 if self._is_sparse else 1)
        self._steps.append((self.now_ps, self.events))
        self._take_rows(finding)
        if finding.checkpoint:
            self._saved.append(Saved(self.now_ps, finding.checkpoint, self.events, self.hops, self.adopted, self.drew))
            self._saved_s = time.monotonic()
        return True

    def news(self, keeps_history: bool) -> tuple[Any, Any]:
        """The reports that it has not told yet, and all of them, each in order of time."""
        fresh, self._told = _in_order(self.reports[self._told :]), len(self.reports)
        if not keeps_history:
            self.reports, self._told, self._history = [], 0, _NO_REPORTS
        elif len(fresh):
            self._history = _in_order([Batch(0, self._history), Batch(0, fresh)]) if len(self._history) else fresh
        return fresh, self._history

    def _take_rows(self, finding: Finding) -> None:
        for each in self.guests[self.adopted : self._adopting]:
            assert each.execution
            self.drew |= each.execution.drew
            self.reports += [Batch(self.events, batch.rows) for batch in each.execution.reports]
            self.samples += [Batch(self.events, batch.rows) for batch in each.execution.samples]
        self.adopted = self._adopting
        for batches, rows in ((self.reports, finding.reports), (self.samples, finding.samples)):
            if len(rows):
                batches.append(Batch(self.events, rows))

    def _pending(self) -> Any:
        return self.starts[self.starts["at_ps"].searchsorted(self.now_ps) :]

    def _is_at_guest(self) -> bool:
        if self.adopted == len(self.guests):
            return False
        at_ps, pending = self.guests[self.adopted].at_ps, self._pending()
        is_empty = not self.events or (self.last is not None and self.last.counts is not None)
        return self.now_ps >= at_ps or (is_empty and not (len(pending) and pending[0].at_ps < at_ps))

    def _guests_ready(self) -> int:
        """The end of those that meet it next and have arrived."""
        end, at_ps = self.adopted, self.guests[self.adopted].at_ps
        for each in self.guests[self.adopted :]:
            if each.at_ps > at_ps or not (each.execution and each.execution.is_at_end):
                break
            end += 1
        return end

    def _checkpoint_events(self, parts: int) -> int:
        """Gathering the parts of a split kernel and dealing them again costs several copies."""
        return (
            max(0, self.size_bytes - _FREE_BYTES) // _BYTES_PER_EVENT
            if parts <= 1
            else max(self.size_bytes, MOST_SLICE)
        )

    def _may_speculate(self, parts: int) -> bool:
        """Each rollback makes it wait longer. Full credit is always enough, as a safe stretch can be one picosecond."""
        price = self._checkpoint_events(parts) + min(self.rollbacks, _MOST_PATIENCE) * LEAST_SLICE // 4
        return self.credit >= min(price, MOST_CREDIT) or (self._has_skipped and not self.rollbacks)

    def _checkpoint_gap(self, parts: int) -> float:
        """In events. Once there are rollbacks, Young's formula weighs a checkpoint's cost against what it saves."""
        gap = max(self._checkpoint_events(parts), self.credit // 2)
        if not self.rollbacks or parts > 1:
            return gap
        between = max(self.credit * WORK_PER_CREDIT, self.events / self.rollbacks)
        return min(gap, math.sqrt(2 * between * self.size_bytes / _COPIED_PER_EVENT))

    def _forget_oldest(self) -> None:
        del self._saved[0]
        oldest = self._saved[0]
        self.starts = self.starts[self.starts["at_ps"].searchsorted(oldest.now_ps) :]
        for each in self.guests[: oldest.guests]:
            each.execution = None


def _in_order(batches: list[Batch]) -> Any:
    if not batches:
        return _NO_REPORTS
    rows = batches[0].rows if len(batches) == 1 else joined([batch.rows for batch in batches], Report.dtype)
    return rows[rows["at_ps"].argsort(kind="stable")]
