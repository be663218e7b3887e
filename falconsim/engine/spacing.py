"""Keeping the samples of one subject `telemetry.interval` apart."""

from typing import Any

import numpy as np

from falconsim.kernels.layout import EMPTIED_SAMPLE, NEVER, QUEUE_SAMPLE, RATE_SAMPLE, RTT_SAMPLE
from falconsim.scenario.network import Telemetry


def spaced(samples: Any, telemetry: Telemetry) -> Any:
    """Return samples, which are in order of time, without those that come too soon. Pauses are all kept."""
    if not telemetry.interval_ps:
        return samples
    is_kept = samples["kind"] != EMPTIED_SAMPLE
    is_kept[_too_soon(samples, telemetry.interval_ps)] = False
    kept = np.concatenate([samples[is_kept], _emptied(samples, telemetry)])
    return kept[np.argsort(kept["at_ps"], kind="stable")]


def _emptied(samples: Any, telemetry: Telemetry) -> Any:
    """Return a sample for each queue that emptied early, at the time that it was due, if the next one leaves room."""
    queues = samples[samples["kind"] <= QUEUE_SAMPLE]
    queues = queues[np.argsort(queues["subject"], kind="stable")]
    is_due = queues["kind"] == QUEUE_SAMPLE
    due, has_emptied = queues[is_due], np.append(~is_due[1:], False)[is_due]
    next_ps = np.where(np.roll(due["subject"], -1) == due["subject"], np.roll(due["at_ps"], -1), NEVER)
    next_ps[-1:] = NEVER
    due["at_ps"] += telemetry.interval_ps
    has_room = (due["at_ps"] + telemetry.interval_ps <= next_ps) & (due["at_ps"] < (telemetry.end_ps or NEVER))
    emptied = due[has_emptied & has_room & (due["value"] > 0)]
    emptied["value"] = 0
    return emptied


def _too_soon(samples: Any, interval_ps: int) -> list[int]:
    """Return the rows of connections' samples that follow another too closely. Each flow has spaced only its own."""
    rows = np.flatnonzero((samples["kind"] >= RATE_SAMPLE) & (samples["kind"] <= RTT_SAMPLE))
    due_ps: dict[tuple[int, int], int] = {}
    early = []
    for row, (at_ps, subject, kind) in zip(
        rows.tolist(), samples[["at_ps", "subject", "kind"]][rows].tolist(), strict=True
    ):
        if at_ps < due_ps.get((subject, kind), 0):
            early.append(row)
        else:
            due_ps[subject, kind] = at_ps + interval_ps
    return early
