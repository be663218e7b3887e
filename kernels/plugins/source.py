"""A user's plug-in: from source text to a checked module."""

import ast
import functools
import hashlib
import inspect
import linecache
import sys
import traceback
from difflib import get_close_matches
from types import ModuleType, NoneType
from typing import Annotated, Any, get_args, get_origin

from falconsim.errors import InputError
from falconsim.kernels.congestion.api import Parameters, Record, State, Traits
from falconsim.kernels.plugins.roles import ROLES, Role
from falconsim.units import Section, suggest

# A plug-in's text is all that other ranks receive, and all that names its compiled code and stored results.
_IMPORTABLE = {*sys.stdlib_module_names, "falconsim", "numba", "numpy", "pydantic"}


@functools.cache
def load_plugin(key: str, path: str, source: str) -> ModuleType:
    """`path` is only for messages."""
    module = ModuleType(f"falconsim_plugin_{hashlib.sha256(repr((key, path, source)).encode()).hexdigest()[:20]}")
    module.__file__, sys.modules[module.__name__] = path, module
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    vars(module).update(TRAITS=Traits(), Parameters=Parameters, State=State)
    try:
        tree = ast.parse(source, path)
        _check_imports(path, tree)
        exec(compile(tree, path, "exec"), vars(module))
        _check_module(ROLES[key], module, tree)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise located(path, error) from None
    return module


def located(path: str, error: BaseException) -> InputError:
    """At the last line of the plug-in that the error passed through."""
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        return InputError(f"{path}:{error.lineno}: {type(error).__name__}: {error.msg}")
    return InputError(f"{path}{f':{lines[-1]}' if lines else ''}: {type(error).__name__}: {error}")


def _check_imports(path: str, tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute):
            continue
        if isinstance(node, ast.Attribute):
            names = [f"numpy.{node.attr}"] if ast.unparse(node.value) in ("np", "numpy") else []
        else:
            package = f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            names = [package + each.name for each in node.names]
        for name in names:
            if "random" in name.split("."):
                raise InputError(f"{path}:{node.lineno}: a random stream would make results depend on how a run is cut")
            if name.partition(".")[0] not in _IMPORTABLE:
                raise InputError(f"{path}:{node.lineno}: cannot import {name}; a plug-in is one file, so copy it in")


def _check_module(role: Role, module: ModuleType, tree: ast.Module) -> None:
    for name, problem in [*_problems(role, module), *_misspelt(role, module, tree)]:
        raise InputError(f"{module.__file__}:{_line_of(name, tree)}: {problem}")


def _problems(role: Role, module: ModuleType) -> list[tuple[str, str]]:
    """(name, what is wrong with it)."""
    if not isinstance(module.TRAITS, Traits):
        return [("TRAITS", "TRAITS must be a Traits(...)")]
    for name, base in ("Parameters", Section), ("State", Record):
        if not (inspect.isclass(given := getattr(module, name)) and issubclass(given, base)):
            return [(name, f"write `class {name}({base.__name__}):`")]
    found = []
    for name, value in vars(module).items():
        arguments = role.arguments(name)
        if name in role.hooks and not (callable(value) and len(inspect.signature(value).parameters) == len(arguments)):
            found.append((name, f"write `def {name}({', '.join(arguments)}):`"))
    if not vars(module).keys() & role.hooks:
        found.append(("", f"defines no hook; write at least one of {', '.join(role.hooks)}"))
    for name, field in module.Parameters.model_fields.items():
        if not _is_number(field.annotation):
            found.append((name, f"the parameter {name} must be an int, float, bool, Time, Rate or Bytes"))
    for name in module.State.dtype.names:
        if module.State.dtype[name].base.kind not in "biuf":
            found.append((name, f"the state field {name} must be an int, float or bool"))
        elif getattr(module.State, name, 0):
            found.append((name, f"state begins as zeros; set {name} in `start` instead"))
    return found


def _misspelt(role: Role, module: ModuleType, tree: ast.Module) -> list[tuple[str, str]]:
    """Return what looks like a hook or like the traits, but has a name that nothing uses."""
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    known = used | {hook for each in ROLES.values() for hook in each.hooks} | {"TRAITS"}
    found = []
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name not in known:
            is_alike = node.name.lower().startswith("on_") or get_close_matches(node.name.lower(), role.hooks, 1, 0.75)
            if is_alike or [each.arg for each in node.args.args[1:3]] == ["state", "parameters"]:
                found.append(
                    (node.name, f"{node.name} is no hook, and is never called; {suggest(node.name, role.hooks)}")
                )
    unused = [name for name, value in vars(module).items() if isinstance(value, Traits) and name not in known]
    return [*found, *((name, f"{name} is never read; name it TRAITS") for name in unused)]


def _is_number(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _is_number(get_args(hint)[0])
    return hint in (int, float, bool, NoneType) or (NoneType in get_args(hint) and all(map(_is_number, get_args(hint))))


def _line_of(name: str, tree: ast.Module) -> int:
    for node in ast.walk(tree):
        defines = isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name
        if defines or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name):
            return int(getattr(node, "lineno", 1))
    return 1
