"""Teaches Numba to read `Tables`.

Numba's own arrays are seven words with a reference count, and test every index for a sign. Passing twenty of them
to each helper costs more than the simulation, in run time and in compile time.
"""

import operator
from typing import Any, get_args, get_origin

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin, lower_getattr_generic
from numba.core.types import containers
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global, signature
from numba.extending import NativeValue, models, register_model, unbox

from falconsim.kernels.jit.tables import Table, Tables, dtype_of, is_self_describing

WORD = ir.IntType(64)


def numba_type(hint: Any) -> Any:
    if hint is None or hint is type(None):
        return types.none
    if get_origin(hint) is tuple:
        return containers.BaseTuple.from_types([numba_type(part) for part in get_args(hint)])
    if get_origin(hint) is Table:
        return TableType(numba.from_dtype(dtype_of(get_args(hint)[0])))
    if is_self_describing(hint):
        return get_origin(hint).numba_type_for(*get_args(hint))
    if isinstance(hint, type) and issubclass(hint, Tables):
        return hint._numba_type_
    return numba.from_dtype(dtype_of(hint))


class TablesType(types.Type):
    """A pointer to the directory."""

    def __init__(self, name: str, hints: dict[str, Any]) -> None:
        self.places = {field: place for place, field in enumerate(hints)}
        self.members = {field: numba_type(hint) for field, hint in hints.items()}
        super().__init__(name)


class RowsType(types.Type):
    """Something that can be indexed and has a length."""

    def __init__(self, row: Any) -> None:
        self.row = row
        super().__init__(f"{type(self).__name__}[{row}]")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return type(self).__name__, (self.row or types.none,)


class TableType(RowsType):
    """A pointer to one (address, length) entry of a directory."""


register_model(TablesType)(models.OpaqueModel)
register_model(TableType)(models.OpaqueModel)


@unbox(TablesType)
def _unbox(_: Any, tables: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(tables, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


def _read(builder: Any, entry: Any, word: int, kind: Any) -> Any:
    """The directory cannot change during a call, so LLVM may keep what it has read."""
    value = builder.load(builder.gep(builder.bitcast(entry, kind.as_pointer()), [WORD(word)]))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


def locate(context: Any, builder: Any, sig: Any, args: Any, checked: bool = True) -> Any:
    row = sig.args[0].row
    index = context.cast(builder, args[1], sig.args[1], types.int64)
    if checked and numba.config.BOUNDSCHECK:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, _read(builder, args[0], 1, WORD))):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(_read(builder, args[0], 0, context.get_data_type(row).as_pointer()), [index])


@infer_getattr
class _Members(AttributeTemplate):
    key = TablesType

    def generic_resolve(self, tables: TablesType, name: str) -> Any:
        return tables.members.get(name)


@lower_getattr_generic(TablesType)
def _member(context: Any, builder: Any, tables: TablesType, directory: Any, name: str) -> Any:
    entry = builder.gep(directory, [WORD(16 * tables.places[name])])
    member = tables.members[name]
    return entry if isinstance(member, TableType) else _read(builder, entry, 0, context.get_value_type(member))


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(args[0], RowsType) and isinstance(args[1], types.Integer):
            return signature(args[0].row, args[0], types.int64)


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        if isinstance(args[0], RowsType) and isinstance(args[1], types.Integer):
            return signature(types.none, args[0], types.int64, args[0].row)


@infer_global(len)
class _Length(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], RowsType):
            return signature(types.int64, *args)


@lower_builtin(operator.getitem, TableType, types.Integer)
def _get_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return context.unpack_value(builder, sig.args[0].row, locate(context, builder, sig, args))


@lower_builtin(operator.setitem, TableType, types.Integer, types.Any)
def _set_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    context.pack_value(builder, sig.args[0].row, args[2], locate(context, builder, sig, args))
    return context.get_dummy_value()


@lower_builtin(len, TableType)
def _length(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _read(builder, args[0], 1, WORD)
