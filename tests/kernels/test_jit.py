"""What kernels/jit/ adds to Numba, tested directly."""

import errno
import fcntl
import pickle
from pathlib import Path

import numpy as np
import pytest
from numba.core import caching

from falconsim.errors import InputWarning
from falconsim.kernels.jit import I32, Record, Table, Tables, cache, entry
from falconsim.kernels.jit.growing import Growing, add_row, append, give_back
from falconsim.kernels.jit.intrinsics import bit_length, call_python, prefetch, trailing_zeros


class Row(Record):
    wide: int = 7
    narrow: I32


class Pair(Tables):
    first: Table[Row]
    second: Table[Row]
    words: Table[int]


@entry
def write_then_read(pair: Pair, i: int, j: int) -> int:
    pair.first[i].wide, pair.words[i] = 1, 10
    pair.second[j].wide, pair.words[j] = 2, 20
    pair.second[j].narrow = 5
    prefetch(pair.first, 10**9, 64)
    return pair.first[i].wide + pair.words[i] + 100 * len(pair.first)


@entry
def bits_of(value: int) -> tuple[int, int]:
    return trailing_zeros(value), bit_length(value)


class Lists(Tables):
    rows: Growing[Row]
    numbers: Growing[I32]


@entry
def fill(lists: Lists, count: int) -> int:
    first = lists.rows[add_row(lists.rows)]
    for n in range(count):
        lists.rows[add_row(lists.rows)].narrow = n
        append(lists.numbers, -n)
    first.narrow = 99
    give_back(lists.rows, 5)
    return add_row(lists.rows)


def test_a_growing_table_moves_no_row_and_uses_again_what_is_given_back():
    lists = Lists()
    assert fill(lists, 1000) == 5
    for each in (lists, pickle.loads(pickle.dumps(lists))):
        assert each.rows.copy().tolist() == [(7, 99), *((7, 0 if n == 4 else n) for n in range(1000))]
        assert each.numbers.copy(60, 200).tolist() == [-n for n in range(60, 260)]


@entry
def ask(function: int, argument: int) -> int:
    return call_python(function, argument) + 1


def test_compiled_code_calls_python_and_passes_its_errors_on():
    def invert(value):
        return 12 // value

    assert ask(id(invert), 4) == 4
    with pytest.raises(ZeroDivisionError):
        ask(id(invert), 0)


def test_the_same_field_of_one_row_is_seen_to_overlap_through_any_table():
    rows = Row.rows(2)
    pair = Pair(first=rows, second=rows, words=np.zeros(2, int))
    assert (write_then_read(pair, 0, 1), write_then_read(pair, 1, 1)) == (211, 222)


def test_a_table_that_grows_keeps_its_rows_and_compiled_code_follows_it():
    pair = Pair(first=Row.rows(1, narrow=3), second=Row.rows(2), words=np.zeros(2, int))
    pair.reserve("first", 4)
    assert write_then_read(pair, 1, 0) == 411
    assert pair.first.tolist() == [(7, 3), (1, 0), (7, 0), (7, 0)]


@pytest.mark.parametrize("value", [1, 6, 2**40, 2**62 + 8])
def test_bit_counts(value):
    assert bits_of(value) == ((value & -value).bit_length() - 1, value.bit_length())


def test_an_edit_to_any_module_that_is_imported_names_another_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_ROOTS", (str(tmp_path),))
    sources = {
        "top": "from falconsim.middle import f",
        "middle": "from falconsim.leaf import g",
        "leaf": "",
        "apart": "",
    }

    def name_after(**edits):
        for name, text in (sources | edits).items():
            (tmp_path / f"{name}.py").write_text(text)
        cache._read.cache_clear()
        return cache.source_hash.__wrapped__(tmp_path / "top.py")

    assert name_after() == name_after(apart="x = 1") != name_after(leaf="x = 1")


def test_a_file_system_without_locks_still_compiles(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with cache.locked(tmp_path, "kernel"):
        (tmp_path / "compiled").touch()
    assert (tmp_path / "compiled").exists()


def test_a_folder_that_cannot_be_made_means_no_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FALCONSIM_CACHE", str(tmp_path / "file"))
    assert cache.folder_for(Path(cache.__file__)) is None


def test_a_full_folder_is_named_and_the_run_goes_on(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(caching.FunctionCache, "save_overload", fail)
    with pytest.warns(InputWarning, match=f"{tmp_path}: .*No space left.*FALCONSIM_CACHE"):
        cache.cache_in(tmp_path / "module", fail).save_overload(None, None)
