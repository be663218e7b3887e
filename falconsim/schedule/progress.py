"""How far a run has come, from the coordinator's tallies."""

import numpy as np

from falconsim.engine.model import Model, Status
from falconsim.schedule.state import Scheduler

_TYPICAL_RATIO = 1.5


class ProgressReader:
    """Only traffic on the fabric counts, since that takes nearly all the time."""

    def __init__(self, model: Model, scheduler: Scheduler) -> None:
        footprints = scheduler.coordinator.footprints
        repeats = np.bincount(model.tree.operation_shape, minlength=len(footprints)) * footprints["on_fabric"]
        self._scheduler = scheduler
        self._operations = max(1, int(repeats.sum()))
        self._hops = max(1.0, footprints["hops"] @ repeats.astype(float))
        self._first_hops = float(footprints["hops"][repeats > 0].sum())
        self.status = Status(0, len(model.tree.operation_shape), 0)

    def read(self) -> Status:
        """Return the status now. A rollback would make figures fall, so each keeps its highest value."""
        coordinator, spent = self._scheduler.coordinator, self._scheduler.spent
        open_hops = int(self._scheduler.loads.copy()["open_hops"].sum())
        self.status = Status(
            started=int(coordinator.walk.place.started),
            operations=self.status.operations,
            now_ps=max(self.status.now_ps, min(int(coordinator.cursor.now_ps), int(coordinator.cursor.known_ps))),
            hops_executed=int(spent.hops),
            share=max(self.status.share, self._share(open_hops)),
            congested=bool(2 * spent.drawing_events > spent.events),
            is_typical=self._is_typical(open_hops),
        )
        return self.status

    def _share(self, open_hops: int) -> float:
        """Return the share of the packet-hops or of the operations that is done, whichever is less."""
        tally = self._scheduler.coordinator.tally
        open_share = min(1, open_hops / max(1, tally.started_hops - tally.drained_hops))
        operations = tally.drained + (tally.started - tally.drained) * open_share
        return float(min(1.0, operations / self._operations, (tally.drained_hops + open_hops) / self._hops))

    def _is_typical(self, open_hops: int) -> bool:
        """Return whether new shapes are as common in what is left as in what is done. Repeats may cost nothing."""
        tally = self._scheduler.coordinator.tally
        done_hops = tally.drained_hops + open_hops
        done_first_hops = min(tally.first_hops + open_hops, self._first_hops)
        done = done_first_hops / max(1, done_hops)
        left = (self._first_hops - done_first_hops) / max(1, self._hops - done_hops)
        return bool(done <= _TYPICAL_RATIO * left and left <= _TYPICAL_RATIO * done)
