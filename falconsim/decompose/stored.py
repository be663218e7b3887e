"""A finished result in a form that another run can use."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from falconsim.decompose.connections import number_state
from falconsim.decompose.memo import file_result
from falconsim.decompose.state import Coordinator, Output, Result
from falconsim.engine.timeline import Outcome
from falconsim.kernels.layout import DRAINED, NEVER, NONE

Key = tuple[int, int]
_RANGES = {
    "prefixes": ("first_prefix", "size"),
    "reports": ("first_report", "reports"),
    "uses": ("first_use", "switches"),
    "result_counts": ("first_count", "ports"),
}
"""The tables that hold a result's rows, and its fields that say where they are."""


class Drain(NamedTuple):
    """What one operation of a stored result has left."""

    outcome: Outcome
    outputs: list[tuple[int, Any]]
    """For each flow, when it ended and the words of its congestion state, or None. Empty if no flow carries any."""


class Stored(NamedTuple):
    tables: dict[str, Any]
    drains: list[Drain]
    """One for each drain among the reports."""
    undrawn_ps: int

    def keys(self) -> list[Key]:
        """Return the key of the whole sub-task, and then those of its beginnings."""
        prefixes = self.tables["prefixes"]
        ends = prefixes[np.diff(prefixes["offset_ps"], append=NEVER) > 0][::-1]
        names = ["low", "high"] if self.undrawn_ps == NEVER else ["named_low", "named_high"]
        return list(ends[names].tolist())


class Store(Protocol):
    def get(self, key: Key) -> Stored | None:
        """Return the result that is kept under a key, if there is one."""

    def put(self, stored: Stored) -> None:
        """Keep a result under its keys."""


def export_result(coordinator: Coordinator, number: int, outcomes: list[Outcome]) -> Stored:
    """Copy a finished result out of the memo. `outcomes` are all that the coordinator has numbered."""
    result = coordinator.results[number]
    tables = {
        name: getattr(coordinator, name).copy(result[first], result[size]) for name, (first, size) in _RANGES.items()
    }
    drained = tables["reports"]["subject"][tables["reports"]["member"] == DRAINED].tolist()
    drains = [Drain(outcomes[n], _export_outputs(coordinator, n, outcomes[n])) for n in drained]
    return Stored(tables, drains, int(result.undrawn_ps))


def _export_outputs(coordinator: Coordinator, number: int, outcome: Outcome) -> list[tuple[int, Any]]:
    """Return the congestion states that the flows of an outcome have left."""
    first = coordinator.first_outputs[number]
    if first == NONE:
        return []

    def words(state: int) -> Any:
        return coordinator.state_words.copy(coordinator.states[state].first_word, len(coordinator.words))

    outputs = coordinator.outputs.copy(first, len(outcome.acked_ps)).tolist()
    return [(offset_ps, None if state == NONE else words(state)) for offset_ps, state in outputs]


def import_result(coordinator: Coordinator, stored: Stored, note: Callable[[Outcome], None]) -> None:
    """File a stored result in the memo. `note` is told each outcome, in the order in which they are numbered."""
    reports = stored.tables["reports"].copy()
    reports["subject"][reports["member"] == DRAINED] = [_import_drain(coordinator, drain) for drain in stored.drains]
    for drain in stored.drains:
        note(drain.outcome)
    row = Result.rows(1, known_ps=NEVER, undrawn_ps=stored.undrawn_ps, uses_hash=0)
    for name, rows in (stored.tables | {"reports": reports}).items():
        first, size = _RANGES[name]
        row[first] = getattr(coordinator, name).extend(rows)
        row[size] = len(rows)
    file_result(coordinator, coordinator.results.extend(row))


def _import_drain(coordinator: Coordinator, drain: Drain) -> int:
    """Keep the congestion states that an operation has left, and return the number of its outcome."""
    outputs = Output.rows(len(drain.outputs), offset_ps=[offset_ps for offset_ps, _ in drain.outputs])
    for flow, (_, words) in enumerate(drain.outputs):
        if words is not None:
            coordinator.words[:] = words
            outputs["state"][flow] = number_state(coordinator)
    first = coordinator.outputs.extend(outputs) if len(outputs) else NONE
    return coordinator.first_outputs.extend(np.array([first]))
