"""Moving rows from one kernel to another: to unite two, to drop what has drained, or to gather the parts of one.

The marks on each field say how it is renumbered, shifted in time or added up.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from falconsim.kernels.core.kernel import Kernel
from falconsim.kernels.core.memory import EVERYWHERE, FAR, NEAR, SCRATCH, Per
from falconsim.kernels.core.net import Net
from falconsim.kernels.core.rows import UNUSED, Clock
from falconsim.kernels.fields import COUNTER, PEAK, TIMES, fields_of, references_of
from falconsim.kernels.jit import Record
from falconsim.kernels.layout import LONG_AGO, NEVER, NONE

Rows = NDArray[Any]
_STATE = {name: member for name, member in Net._members.items() if member.mark and member.mark.home != SCRATCH}
_FAMILIES = tuple(dict.fromkeys(member.mark.family for member in _STATE.values()))
_SHARED = ("ports", "switches", "cells")
"""Two kernels can both have a row for the same one of these."""
_RANGES = {
    "flows": ("operations", "first_flow"),
    "seats": ("operations", "first_seat"),
    "times": ("operations", "first_time"),
    "hops": ("flows", "first_hop"),
    "slots": ("rx", "first_slot"),
    "entries": ("mergings", "first_entry"),
    "tickets": ("mergings", "first_ticket"),
}
"""Families whose rows lie in consecutive ranges, and the table and field that say where each range begins."""
_LEAST_DEAD_BYTES = 1 << 18


def adopt(kernel: Kernel, guest: Kernel, at_ps: int) -> None:
    """Both are at this time or have drained, and were independent until then. The guest is whole, and is used up."""
    kernel.clock.done_ps, kernel.clock.epoch = at_ps - kernel.clock.skipped_ps, NONE
    live, net, shift_ps = _live_rows(guest), kernel.net, int(guest.clock.skipped_ps - kernel.clock.skipped_ps)
    known = {family: _same_rows(kernel.used(family), guest.used(family)) for family in _SHARED}
    fresh = live | {family: rows == NONE for family, rows in known.items()}
    numbers = {family: net.used[family] + np.cumsum(fresh[family]) - fresh[family] for family in _FAMILIES}
    numbers |= {family: np.where(fresh[family], numbers[family], rows) for family, rows in known.items()}
    # An idle link has no memory, so of two rows for one link only that of its present user matters.
    in_use = guest.used("hops")["port"][live["hops"]]
    fresh["ports"] = fresh["ports"] | np.isin(np.arange(len(fresh["ports"])) >> 1, in_use >> 1)
    fresh["ports"] |= _remembering(guest)
    guest.used("cells")["part"] = guest.used("cells")["leaf"] % kernel.clock.parts
    if kernel.clock.part:
        clear_counters(guest)
    _share_switches(kernel, guest.used("switches")[~fresh["switches"]], numbers["switches"][~fresh["switches"]])
    _copy(kernel, guest, numbers, live, lambda per: fresh[per.family], shift_ps)
    kernel.renumbered()


def compacted(kernel: Kernel) -> Kernel:
    """The same kernel, without its drained operations if they take up half of it."""
    net, flows = kernel.net, int(kernel.net.used.flows)
    dead_flows = flows - int(kernel.clock.open_flows)
    if 2 * dead_flows < flows or kernel.size_bytes < _LEAST_DEAD_BYTES:
        return kernel
    grown_bytes = sum(kernel.used(name).nbytes for name in ("tx", "flows", "senders", "times_ps", "hops", "sent"))
    if grown_bytes * dead_flows < flows * max(_LEAST_DEAD_BYTES, kernel.size_bytes // 8):
        return kernel
    fresh = Kernel.empty(kernel.runtime, 0, prune=True, fast_forward=False)
    fresh.reserve(**{family: int(net.used[family]) for family in _FAMILIES})  # It is likely to grow as far again.
    fresh.net.rows("clock")[:] = net.rows("clock")
    for name in fields_of(Clock, COUNTER):
        fresh.clock[name] = 0
    for name in ("cell_mask", "windows", "serial_events"):
        fresh.net.window[name] = net.window[name]
    adopt(fresh, kernel, kernel.now_ps)
    return fresh


def gather(parts: Sequence[Kernel]) -> Kernel:
    """The first part becomes the whole."""
    whole = parts[0]
    for part in parts[1:]:
        live = {family: np.ones(part.net.used[family], bool) for family in _FAMILIES}
        numbers = {family: np.arange(len(rows)) for family, rows in live.items()}
        live["packets"] = part.used("packets")["place"] != UNUSED
        numbers["packets"] = whole.net.used.packets + np.cumsum(live["packets"]) - live["packets"]
        _copy(whole, part, numbers, live, _written_by(part), 0)
    whole.clock.parts, whole.used("cells")["part"] = 1, 0
    whole.renumbered()
    return whole


def clear_counters(kernel: Kernel) -> None:
    """So that the sums over all parts stay right."""
    for name, member in (*_STATE.items(), ("clock", Net._members["clock"])):
        for field in _fields(member.row, COUNTER):
            kernel.net.rows(name)[field] = 0


def _fields(row: Any, *kinds: int) -> tuple[str, ...]:
    return fields_of(row, *kinds) if isinstance(row, type) and issubclass(row, Record) else ()


def _owners(kernel: Kernel, family: str) -> Rows:
    """For each row of a family in `_RANGES`, the operation or flow that it belongs to."""
    table, field = _RANGES[family]
    firsts = kernel.used(table)[field]
    return np.repeat(np.arange(len(firsts)), np.diff(firsts, append=kernel.net.used[family])[: len(firsts)])


def _live_rows(kernel: Kernel) -> dict[str, Rows]:
    live = {family: np.ones(kernel.net.used[family], bool) for family in (*_SHARED, "kept")}
    live["operations"] = ~kernel.used("operations")["drained"]
    for family, (table, _) in _RANGES.items():
        live[family] = live[_STATE[table].mark.family][_owners(kernel, family)]
    packets = kernel.used("packets")
    live["packets"] = (packets["place"] != UNUSED) & np.append(live["flows"], True).take(packets["flow"], mode="wrap")
    return live


def _remembering(kernel: Kernel) -> Rows:
    """Switch ports that earlier traffic has left state in. Such a link stays with one kernel for good."""
    ports, rules = kernel.used("ports"), kernel.net.rules
    on_fabric = np.append(kernel.used("switches")["on_fabric"], False)[ports["from_switch"]]
    marked = kernel.net.mark_states[: len(ports) * rules.mark_words].reshape(len(ports), rules.mark_words).any(axis=1)
    return np.asarray(marked | (on_fabric & (ports["odometer_bytes"] > 0) & (rules.stamp_byte_unit > 1)))


def _same_rows(own: Rows, others: Rows) -> Rows:
    rows = np.full(max(own["number"].max(initial=0), others["number"].max(initial=0)) + 1, NONE)
    rows[own["number"]] = np.arange(len(own))
    return rows[others["number"]]


def _share_switches(kernel: Kernel, theirs: Rows, rows: Rows) -> None:
    own = kernel.used("switches")
    own["used_bytes"][rows] += theirs["used_bytes"]
    own["peak_bytes"][rows] = np.max([own["peak_bytes"][rows], own["used_bytes"][rows], theirs["peak_bytes"]], axis=0)
    own["slack_bytes"][rows] = np.minimum(own["slack_bytes"][rows], theirs["slack_bytes"])


def _written_by(part: Kernel) -> Callable[[Per], Rows]:
    cells = part.used("cells")["part"] == part.clock.part
    far = cells[part.used("ports")["to_cell"]]
    near = far[np.arange(len(far)) ^ 1]
    flows = {NEAR: near[part.used("tx")["port"]], FAR: near[part.used("rx")["port"]]}

    def written(per: Per) -> Rows:
        if per.home == EVERYWHERE or per.family == "packets":
            return np.full(part.net.used[per.family], per.family == "packets")
        if per.family in ("hops", "kept"):
            return near[part.used(per.family)["port"]]
        if per.family in ("slots", "entries", "tickets"):
            return flows[per.home][_owners(part, per.family)]
        if per.family == "switches":
            return cells[part.used("switches")["cell"]]
        return {"cells": cells, "flows": flows[per.home], "ports": far if per.home == FAR else near}[per.family]

    return written


def _copy(
    target: Kernel,
    source: Kernel,
    numbers: dict[str, Rows],
    live: dict[str, Rows],
    wins: Callable[[Per], Rows],
    shift_ps: int,
) -> None:
    """Live rows go to the places that `numbers` give. Where they do not win, only their counters and peaks count."""
    ends = {family: int(numbers[family][live[family]].max(initial=NONE)) + 1 for family in _FAMILIES}
    ends = {family: max(end, int(target.net.used[family])) for family, end in ends.items()}
    spare = int(target.clock.open_flows + source.clock.open_flows) + 16
    target.reserve(**ends | {"packets": ends["packets"] + spare})
    # An empty range may begin at the very end of its table. The entry after that is where NONE points.
    maps = {family: np.append(numbers[family], [ends[family], NONE]) for family in _FAMILIES}
    for name, member in _STATE.items():
        per, width = member.mark, target.runtime.planner.widths[member.mark.width]
        rows = np.flatnonzero(live[per.family])
        if width and len(rows):
            whole_row = np.dtype((np.void, member.dtype.itemsize * width))
            moved = getattr(source.net, name).view(whole_row)[rows].view(member.dtype)
            _translate(moved, member.row, maps, shift_ps)
            places, won = numbers[per.family][rows], wins(per)[rows]
            _merge(
                getattr(target.net, name).view(whole_row), places, moved, won, member.row, target.net.used[per.family]
            )
    for family, end in ends.items():
        target.net.used[family] = end
    for name in fields_of(Clock, COUNTER):
        target.clock[name] += source.clock[name]


def _translate(rows: Rows, row: Any, maps: dict[str, Rows], shift_ps: int) -> None:
    if rows.dtype.names:
        for field, family in references_of(row).items():
            rows[field] = maps[family].take(rows[field], mode="wrap")  # Stale references can be out of range.
    for field in _fields(row, *TIMES) if shift_ps else ():
        rows[field] += shift_ps * ((rows[field] > LONG_AGO) & (rows[field] < NEVER))


def _merge(table: Rows, places: Rows, moved: Rows, won: Rows, row: Any, old_rows: int) -> None:
    """`table` is viewed as whole rows of bytes, which NumPy copies far faster than records."""
    sums, peaks = _fields(row, COUNTER), _fields(row, PEAK)
    if sums or peaks:
        before, records, existed = table[places].view(moved.dtype), table.view(moved.dtype), places < old_rows
        totals = {field: before[field] + moved[field] for field in sums}
        totals |= {field: np.where(existed, np.maximum(before[field], moved[field]), moved[field]) for field in peaks}
    table[places[won]] = moved.view(table.dtype)[won]
    for field in (*sums, *peaks):
        records[field][places] = totals[field]
