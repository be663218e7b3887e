"""The few things that compiled code needs and Python cannot say, each with its uncompiled twin."""

import ctypes
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from falconsim.kernels.jit.lowering import WORD, locate

RAISED = -1
_UNCOMPILED: dict[int, Callable[..., Any]] = {}
_UNTYPED = types.Record.make_c_struct([("word", types.int64)])


def address_of(function: Any) -> int:
    """For `call`. Valid in this process only."""
    dispatcher = function.dispatcher
    if numba.config.DISABLE_JIT:
        _UNCOMPILED[id(dispatcher)] = dispatcher
        return id(dispatcher)
    (result,) = dispatcher.overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _lower_call(context: Any, builder: Any, sig: Any, args: Any) -> tuple[Any, Any]:
    kinds = tuple(sig.args[1])
    callee = builder.inttoptr(args[0], context.call_conv.get_function_type(types.int64, kinds).as_pointer())
    values = cgutils.unpack_tuple(builder, args[1])
    status, result = context.call_conv.call_function(builder, callee, types.int64, kinds, values)
    return status, result


@intrinsic
def _call(_: Any, address: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        status, result = _lower_call(context, builder, sig, args)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return types.int64(types.int64, arguments), lower


@intrinsic
def _try_call(_: Any, address: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        status, result = _lower_call(context, builder, sig, args)
        return builder.select(status.is_error, WORD(RAISED), result)

    return types.int64(types.int64, arguments), lower


def _try_call_uncompiled(address: int, arguments: tuple[Any, ...]) -> int:
    try:
        return int(_UNCOMPILED[address](*arguments))
    except Exception:
        return RAISED


@intrinsic
def _call_python(_: Any, function: Any, argument: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        boxed = python.long_from_longlong(args[1])
        returned = python.call_function_objargs(builder.inttoptr(args[0], python.pyobj), [boxed])
        python.decref(boxed)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, returned)):
            python.gil_release(lock)
            context.call_conv.return_exc(builder)
        result = python.long_as_longlong(returned)
        python.decref(returned)
        python.gil_release(lock)
        return result

    return types.int64(types.int64, types.int64), lower


def _call_python_uncompiled(function: int, argument: int) -> int:
    return int(ctypes.cast(int(function), ctypes.py_object).value(int(argument)))


@intrinsic
def _pointer(_: Any, table: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(locate(context, builder, sig, args, checked=False), context.get_value_type(_UNTYPED))

    return _UNTYPED(table, types.int64), lower


@intrinsic
def _trailing_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def _bit_length(_: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.sub(WORD(64), builder.ctlz(args[0], ir.IntType(1)(0)))

    return types.int64(types.int64), lower


@intrinsic
def _widen(_: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, sig, args: args[0]


@intrinsic
def _float_bits(_: Any, value: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, sig, args: builder.bitcast(args[0], WORD)


@intrinsic
def _prefetch(_: Any, table: Any, index: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        address = builder.bitcast(locate(context, builder, sig, args, checked=False), cgutils.voidptr_t)
        address = builder.gep(address, [args[2]])
        hints = [cgutils.int32_t(value) for value in (1, 3, 1)]  # for writing, into the nearest cache, data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(hint.type for hint in hints)])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [address, *hints])
        return context.get_dummy_value()

    return types.none(table, types.int64, types.int64), lower


def pick(native: Any, uncompiled: Callable[..., Any]) -> Callable[..., Any]:
    """Choose between an intrinsic and its twin."""
    return cast(Callable[..., Any], uncompiled if numba.config.DISABLE_JIT else native)


call = pick(_call, lambda address, arguments: _UNCOMPILED[address](*arguments))
"""Call a function that was compiled apart from the caller. Exceptions pass through; argument types are unchecked."""

try_call = pick(_try_call, _try_call_uncompiled)
"""Like `call`, but an exception is dropped, and the result is then RAISED."""

call_python = pick(_call_python, _call_python_uncompiled)
"""Call the Python function with this `id`, which takes an integer and returns one. Exceptions pass through."""

pointer = pick(_pointer, lambda table, index: table[index:])
"""The words of a table from an index on, for a callee that knows them as a record. That may have no words at all."""

prefetch = pick(_prefetch, lambda table, index, offset: None)
"""A hint that the cache line so many bytes into a row will be used soon. Any index is safe."""

trailing_zeros = pick(_trailing_zeros, lambda bits: int(bits & -bits).bit_length() - 1)
bit_length = pick(_bit_length, lambda value: int(value).bit_length())
float_bits = pick(_float_bits, lambda value: int(np.float64(value).view("i8")))

widen = pick(_widen, int)
"""A narrow field's value in 64 bits. A variable that took the field's own type would be converted at every use."""
