"""The project's compiler options, in one place.

Each function is compiled once, on first use, for the types in its annotations. It makes no Python objects.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import numba
import numpy as np
from numba.core import types

from falconsim.kernels.jit.cache import cache_in, folder_for, locked
from falconsim.kernels.jit.compilers import InnerCompiler
from falconsim.kernels.jit.lowering import numba_type

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def signature_of(function: Callable[..., Any]) -> Any:
    hints = get_type_hints(function, include_extras=True)
    return numba_type(hints["return"])(*(numba_type(hints[name]) for name in inspect.signature(function).parameters))


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("falconsim").warning("Compiling the kernels. This happens once and takes about a minute.")


class Function:
    def __init__(self, function: Callable[..., Any], signature: Any = None, cached: bool = False, **options: Any):  # noqa: ANN204
        functools.update_wrapper(self, function)
        self._function, self._signature, self._cached, self._options = function, signature, cached, options

    @functools.cached_property
    def dispatcher(self) -> Any:
        if numba.config.DISABLE_JIT:
            return np.errstate(over="ignore")(self._function)
        dispatcher = numba.njit(**_OPTIONS, **self._options)(self._function)
        source = Path(self._function.__code__.co_filename)
        folder = folder_for(source) if self._cached else None
        with locked(folder, self._function.__name__):
            if folder:
                dispatcher._cache = cache_in(folder, self._function)
            if self._cached and not self._signature and not (folder and dispatcher._cache._cache_file._load_index()):
                _announce_compiling()
            dispatcher.compile(self._signature or signature_of(self._function))
        dispatcher.disable_compile()
        return dispatcher

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.dispatcher)

    def __call__(self, *args: Any) -> Any:
        return self.dispatcher(*args)


def entry(function: F) -> F:
    """Called from Python, and kept on disk."""
    return cast(F, Function(function, cached=True))


def long_entry(function: F) -> F:
    """Like `entry`, for a function that may run or wait for long. Other threads go on meanwhile, and hear signals."""
    return cast(F, Function(function, cached=True, nogil=True))


def compiled(function: F) -> F:
    """Called only from compiled code."""
    return _inner(function, forceinline=False)  # left unsaid, it would follow the first caller


def inlined(function: F) -> F:
    """Like `compiled`, for the path of every packet."""
    return _inner(function, forceinline=True)


def _inner(function: F, **options: Any) -> F:
    if numba.config.DISABLE_JIT:
        return function
    return cast(F, Function(function, no_cpython_wrapper=True, pipeline_class=InnerCompiler, **options))
