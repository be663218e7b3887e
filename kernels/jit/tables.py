"""State for compiled code: flat NumPy arrays of records, gathered in a class that is passed as one pointer."""

import operator
import weakref
from collections.abc import Iterator
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Self,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
    overload,
)

import numba
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

I8 = Annotated[int, "i1"]
U8 = Annotated[int, "u1"]
U16 = Annotated[int, "u2"]
I32 = Annotated[int, "i4"]
Row = TypeVar("Row")
LINE_BYTES = 64


def aligned_bytes(size: int, zeroed: bool = True) -> tuple[NDArray[np.uint8], int]:
    """Memory that begins a cache line, and its address. Zeros take no memory until they are used."""
    memory = (np.zeros if zeroed else np.empty)(size + LINE_BYTES, np.uint8)
    address = memory.__array_interface__["data"][0]
    skip = -address % LINE_BYTES
    return memory[skip : skip + size], address + skip


def address_of_rows(rows: NDArray[Any]) -> int:
    """NumPy would describe every field along with the address, so it is asked about plain bytes."""
    return int(rows.view(np.uint8).__array_interface__["data"][0])


def dtype_of(hint: Any) -> np.dtype[Any]:
    if isinstance(hint, type) and issubclass(hint, Record):
        return hint.dtype
    if isinstance(hint, type) and issubclass(hint, BaseModel):
        return _dtype_of_parameters(hint)
    if get_origin(hint) is not Annotated:
        return np.dtype(hint)
    if not isinstance(get_args(hint)[1], str | tuple):
        return dtype_of(get_args(hint)[0])
    narrow = np.dtype(get_args(hint)[1])
    # Numba widens to 64 bits before any arithmetic; NumPy, which runs the uncompiled kernels, does not.
    return np.dtype(int) if numba.config.DISABLE_JIT and narrow.kind in "iu" else narrow


def _dtype_of_parameters(model: type[BaseModel]) -> np.dtype[Any]:
    hints = {name: (field.annotation, *get_args(field.annotation)) for name, field in model.model_fields.items()}
    fields = [(name, float if float in kinds else int) for name, kinds in hints.items()]
    return np.dtype((np.record, fields or [("unused", int)]))


def _field(name: str) -> property:
    """Several times quicker than `np.record`, whose own attributes also hide fields named `size` or `shape`."""
    return property(operator.itemgetter(name), lambda row, value: row.__setitem__(name, value))


class Record:
    """Annotated attributes become the fields of a row. Their values, or else 0, fill new rows."""

    dtype: ClassVar[np.dtype[Any]]
    _marks: ClassVar[dict[str, tuple[Any, ...]]]
    """What each field's annotation says beside its type."""
    _blank: ClassVar[NDArray[Any]]
    _filled: ClassVar[bool]
    _row: ClassVar[type]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = [(name, dtype_of(hint)) for name, hint in hints.items() if get_origin(hint) is not ClassVar]
        cls._marks = {name: getattr(hints[name], "__metadata__", ()) for name, _ in fields}
        members = {name: _field(name) for name, _ in fields}
        place = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}._row"}
        cls._row = type("_row", (np.void,), members | place)
        cls.dtype = np.dtype((cls._row, np.dtype(fields or [("unused", np.dtype(int))], align=True)))
        blank = np.zeros(1, cls.dtype)
        for name, _ in fields:
            blank[name] = getattr(cls, name, 0)
        cls._blank, cls._filled = blank.view(np.uint8), any(blank.tobytes())

    if TYPE_CHECKING:

        def tolist(self) -> tuple[Any, ...]:
            """Outside compiled code, a record is NumPy's."""

        def __getitem__(self, field: str) -> Any: ...
        def __setitem__(self, field: str, value: Any) -> None: ...

    @classmethod
    def rows(cls, count: int, /, **columns: Any) -> Any:
        memory, _ = aligned_bytes(count * len(cls._blank))
        if cls._filled:
            memory.reshape(count, len(cls._blank))[:] = cls._blank
        rows = memory.view(cls.dtype)
        for name, column in columns.items():
            rows[name] = column
        return rows


class Table(Generic[Row]):
    """For annotations: a one-dimensional NumPy array. Compiled code may index it (from 0) and take its length."""

    dtype: np.dtype[Any]

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: str | list[str] | slice | NDArray[Any]) -> Any: ...
    def __getitem__(self, index: Any) -> Any: ...
    def __setitem__(self, index: Any, value: Any) -> None: ...
    def tolist(self) -> Any: ...
    def __array__(self) -> NDArray[Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Row]:
        raise NotImplementedError


def blank_rows(row: Any, count: int) -> Any:
    """Return new rows of a record or a plain type."""
    is_record = isinstance(row, type) and issubclass(row, Record)
    return row.rows(count) if is_record else np.zeros(count, dtype_of(row))


class SelfDescribing:
    """A generic kind of table that has a header of its own, at `_address`, and a Numba type of its own."""

    _address: int

    @classmethod
    def numba_type_for(cls, row: Any) -> Any:
        raise NotImplementedError


def is_self_describing(hint: Any) -> bool:
    return isinstance(get_origin(hint), type) and issubclass(get_origin(hint), SelfDescribing)


class _Member:
    """What a hint of `Tables` says, worked out once."""

    def __init__(self, hint: Any) -> None:
        self.mark: Any = None
        if get_origin(hint) is Annotated:
            hint, self.mark = get_args(hint)
        self.hint = hint
        self.is_table = get_origin(hint) is Table
        self.row = get_args(hint)[0] if self.is_table else hint
        self.is_nested = is_self_describing(hint) or (isinstance(hint, type) and issubclass(hint, Tables))
        self.dtype: Any = None if self.is_nested else dtype_of(self.row)
        self._empty = self.rows(0) if self.is_table else None

    def rows(self, count: int) -> Any:
        return blank_rows(self.row, count)

    def default(self) -> Any:
        if is_self_describing(self.hint):
            return get_origin(self.hint)(*get_args(self.hint))
        return self._empty if self.is_table else self.row() if self.is_nested else self.rows(1)


_tables_by_address: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Tables:
    """Annotated attributes are a `Table`, a growing table, one `Record`, or other `Tables`.

    Compiled code reaches them through a directory of addresses and lengths, so a call costs one pointer and no
    reference count. Assigning a table updates the directory.
    """

    hints: ClassVar[dict[str, Any]]
    _members: ClassVar[dict[str, _Member]]
    _numba_type_: ClassVar[Any]
    _arrays: dict[str, Any]
    _directory: NDArray[np.intp]
    _address: int

    def __init_subclass__(cls) -> None:
        from falconsim.kernels.jit.lowering import TablesType

        hints = get_type_hints(cls, include_extras=True)
        cls._members = {name: _Member(hint) for name, hint in hints.items() if name not in Tables.__annotations__}
        cls.hints = {name: member.hint for name, member in cls._members.items()}
        cls._numba_type_ = TablesType(f"{cls.__module__}.{cls.__qualname__}", cls.hints)

    def __init__(self, **given: Any) -> None:
        directory = np.zeros((len(self._members), 2), np.intp)
        vars(self).update(_arrays={}, _directory=directory, _address=directory.ctypes.data)
        for name, member in self._members.items():
            setattr(self, name, given.pop(name) if name in given else member.default())
        if given:
            raise TypeError(f"{type(self).__name__} has no table {', '.join(given)}")
        _tables_by_address[self._address] = self

    @classmethod
    def at(cls, address: int) -> Self:
        """Return the tables whose directory is at this address."""
        found: Self = _tables_by_address[address]
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        """A single record is given as an array of one row."""
        member, place = self._members[name], self._numba_type_.places[name]
        if member.is_nested:
            self._directory[place] = value._address, 0
        else:
            value = np.ascontiguousarray(value, member.dtype)
            self._directory[place] = address_of_rows(value), len(value)
        self._arrays[name] = value
        vars(self)[name] = value if member.is_nested or member.is_table else value[0]

    def rows(self, name: str) -> Any:
        """A table, or a single record as a table of one row."""
        return self._arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        return self._arrays

    def __setstate__(self, arrays: dict[str, Any]) -> None:
        Tables.__init__(self, **arrays)

    def reserve(self, name: str, count: int) -> None:
        """Make a table at least this long, keeping its rows."""
        rows = self._arrays[name]
        if len(rows) < count:
            longer = self._members[name].rows(max(count, 2 * len(rows)))
            longer.view(np.uint8)[: rows.nbytes] = rows.view(np.uint8)
            setattr(self, name, longer)
