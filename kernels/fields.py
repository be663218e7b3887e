"""What kind of value a field holds. Hashing, shifting, copying and resetting a row all follow from that.

A field with no mark is plain state: it decides the future, and means the same at any time and in any kernel.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar

from falconsim.kernels.hashing import Wide, fold
from falconsim.kernels.jit import Record, compiled, inlined
from falconsim.kernels.jit.intrinsics import float_bits

NONE = -1
NEVER = 2**62
LONG_AGO = -NEVER
STATE, INSTANT, PACKET_NUMBER, DEADLINE, ORIGIN, SETTING, COUNTER, PEAK, DERIVED = range(9)
TIMES = INSTANT, DEADLINE, ORIGIN

T = TypeVar("T")
Setting = Annotated[T, SETTING]
"""The scenario decides it. It joins the key under which a sub-task's result is reused."""
Derived = Annotated[T, DERIVED]
"""It follows from other fields or decides nothing, so no hash holds it."""
Instant = Annotated[int, "i8", INSTANT]
"""A time of which only the distance from now matters, or else NEVER or LONG_AGO."""
Deadline = Annotated[int, "i8", DEADLINE]
"""An instant that no longer matters once it has passed."""
Origin = Annotated[int, "i8", ORIGIN]
"""The time from which another clock counts. That clock's instants are hashed in its place."""
PacketNumber = Annotated[int, "i8", PACKET_NUMBER]
"""A place in a flow, of which only the distance from the sender's next packet matters."""
Counter = Annotated[int, "i8", COUNTER]
Peak = Annotated[int, "i8", PEAK]


class RowOf(NamedTuple):
    """Marks a field that holds the number of a row, or NONE. It is renumbered when rows move to another kernel."""

    family: str


PortRow = Annotated[int, "i4", RowOf("ports")]
SwitchRow = Annotated[int, "i4", RowOf("switches")]
LpRow = Annotated[int, "i4", RowOf("lps")]
HopRow = Annotated[int, "i4", RowOf("hops")]
FlowRow = Annotated[int, "i4", RowOf("flows")]
OperationRow = Annotated[int, "i4", RowOf("operations")]
PacketRow = Derived[Annotated[int, "i4", RowOf("packets")]]
"""Which row a packet has is chance, so a hash follows the number to the packet itself."""


@cache
def _marks(record: Any, mark: type) -> dict[str, Any]:
    return {name: m for name, marks in record._marks.items() for m in marks if isinstance(m, mark)}


def fields_of(record: Any, *kinds: int) -> tuple[str, ...]:
    marked = _marks(record, int)
    return tuple(name for name in record.dtype.names or () if marked.get(name, STATE) in kinds)


def references_of(record: Any) -> dict[str, str]:
    """The family of rows that each referring field points into."""
    return {name: mark.family for name, mark in _marks(record, RowOf).items()}


@inlined
def relative(value: int, zero: int) -> int:
    return value - zero if LONG_AGO < value < NEVER else value


def _derive(name: str, record: type[Record], signature: str, lines: list[str]) -> Any:
    """Compile a function that treats each field of a record in a line of its own."""
    scope = {"Row": record, "Wide": Wide, "fold": fold, "relative": relative, "float_bits": float_bits}
    name = f"{name}_{record.__name__.lower()}"
    exec("\n    ".join([f"def {name}{signature}:", *lines]), scope)
    function: Any = scope[name]
    function.__module__ = __name__
    return compiled(function)


def state_hasher(record: type[Record]) -> Callable[[Wide, Any, int, int], Wide]:
    """Folds in what decides a row's future, relative to a time and to a packet number."""
    terms = {
        STATE: "row.{}",
        INSTANT: "relative(row.{}, now_ps)",
        DEADLINE: "max(row.{}, now_ps) - now_ps",
        PACKET_NUMBER: "row.{} - position",
    }
    lines = [f"wide = fold(wide, {terms[kind].format(name)})" for kind in terms for name in fields_of(record, kind)]
    signature = "(wide: Wide, row: Row, now_ps: int, position: int) -> Wide"
    return _derive("hash", record, signature, [*lines, "return wide"])


def settings_hasher(record: type[Record]) -> Callable[[Wide, Any], Wide]:
    names = fields_of(record, SETTING)
    terms = [f"float_bits(row.{name})" if record.dtype[name].kind == "f" else f"row.{name}" for name in names]
    lines = [f"wide = fold(wide, {term})" for term in terms]
    return _derive("key", record, "(wide: Wide, row: Row) -> Wide", [*lines, "return wide"])


def packet_shifter(record: type[Record]) -> Callable[[Any, int], None]:
    """Moves a row on by so many packets."""
    lines = [f"row.{name} += packets" for name in fields_of(record, PACKET_NUMBER)]
    return _derive("shift", record, "(row: Row, packets: int) -> None", lines)


def counter_repeater(record: type[Record]) -> Callable[[Any, Any, int], None]:
    """Adds to a row's counters, so many times, what they have gained since an earlier copy."""
    lines = [f"row.{name} += times * (row.{name} - earlier.{name})" for name in fields_of(record, COUNTER)]
    return _derive("repeat", record, "(row: Row, earlier: Row, times: int) -> None", lines)


def counter_adder(record: type[Record]) -> Callable[[Any, Any], None]:
    lines = [f"row.{name} += more.{name}" for name in fields_of(record, COUNTER)]
    lines += [f"row.{name} = max(row.{name}, more.{name})" for name in fields_of(record, PEAK)]
    return _derive("add", record, "(row: Row, more: Row) -> None", lines)


def resetter(record: type[Record]) -> Callable[[Any], None]:
    """Gives each field the value that its class states, or else 0."""
    lines = [f"row.{name} = {getattr(record, name, 0)}" for name in record.dtype.names or ()]
    return _derive("reset", record, "(row: Row) -> None", lines)
