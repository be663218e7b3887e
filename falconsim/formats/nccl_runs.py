"""One run of nccl-tests, whether it was saved as text or as JSON."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from falconsim.errors import InputError
from falconsim.formats.lines import Line
from falconsim.formats.nccl_environment import Limits, limits_of
from falconsim.units import US

PROGRAM = re.compile(r"\b([a-z_]+)_perf(?:_mpi)?\b")
_NAMES = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    "broadcast": "broadcast",
    "sendrecv": "send-receive",
}


class Curve(NamedTuple):
    """One run of one program."""

    path: Path
    line: int
    op: str
    hosts: tuple[int, ...]
    """The host of each rank, numbered by first use."""
    times_ps: dict[int, int]
    """By size. Noise only adds time, so each is the least that the run shows for that size."""
    limits: Limits = Limits()


class Timing(NamedTuple):
    """The figures of one size, out of place or in place."""

    time_ps: int
    algbw: float
    busbw: float

    @classmethod
    def read(cls, line: Line, size_bytes: int, time: str, algbw: str, busbw: str) -> "Timing":
        timing = cls(
            line.time_ps(time, "the time", US),
            float(line.decimal(algbw, "a bandwidth", 10**9)),
            float(line.decimal(busbw, "a bandwidth", 10**9)),
        )
        # The columns repeat one another, which shows a damaged number.
        tolerance = 0.02 * timing.algbw + 0.011
        if size_bytes and (not timing.time_ps or abs(size_bytes * 1000 / timing.time_ps - timing.algbw) > tolerance):
            raise line.error(f"{size_bytes} bytes in {time} us is not {algbw} GB/s")
        return timing


class Row(NamedTuple):
    size_bytes: int
    time_ps: int
    algbw: float
    busbw: float
    reduces: bool
    rooted: bool
    unchecked: tuple[bool, ...]
    """For out of place and in place: whether the results were not compared."""


@dataclass
class Run:
    """What a reader has found of one run."""

    line: Line
    """Of the first row."""
    hosts: dict[int, str] = field(default_factory=dict)
    """By rank."""
    program: tuple[Line, str] | None = None
    environment: dict[str, str] = field(default_factory=dict)
    split: Line | None = None
    """The first line that puts a rank in a second group."""
    rows: list[Row] = field(default_factory=list)
    bad_rows: list[InputError] = field(default_factory=list)

    def curve(self) -> Curve:
        """Raises an InputError if the run cannot be used."""
        line, ranks = self.line, len(self.hosts)
        if not self.rows:
            raise self.bad_rows[0] if self.bad_rows else line.error("the run has no results")
        if self.split:
            raise self.split.error("the run is split into groups; run it again without NCCL_TESTS_SPLIT")
        if missing := set(range(max(ranks, 2))) - set(self.hosts):
            raise line.error(
                f"no line above names the host of rank {min(missing)}; "
                "use two GPUs or more, and keep all of the `Using devices` lines"
            )
        op = self._op()
        try:
            limits = limits_of(self.environment, op)
        except ValueError as error:
            raise line.error(str(error)) from None
        times_ps: dict[int, int] = {}
        for row in sorted(self.rows):
            times_ps.setdefault(row.size_bytes, row.time_ps)
        numbers: dict[str, int] = {}
        hosts = tuple(numbers.setdefault(self.hosts[rank], len(numbers)) for rank in range(ranks))
        return Curve(line.path, line.number, op, hosts, times_ps, limits)

    def _op(self) -> str:
        if not self.program:
            return _guess_op(self.line, self.rows, len(self.hosts))
        line, name = self.program
        if op := _NAMES.get(name.replace("_", "")):
            return op
        raise line.error(f"{name}_perf is not simulated; use {', '.join(_NAMES.values())}")


def _guess_op(line: Line, rows: Sequence[Row], ranks: int) -> str:
    """Most versions do not print the program's name, but its columns and its busbw factor narrow it down."""
    row, others = max(rows, key=lambda each: each.algbw), 1 - 1 / ranks
    factors = {"all-reduce": 2 * others, "reduce-scatter": others, "send-receive": 1.0}
    if row.rooted:
        factors = {} if row.reduces else {"broadcast": 1.0}
    elif not row.reduces:
        factors = {"all-gather": others, "all-to-all": others, "send-receive": 1.0}
    fits = [op for op, factor in factors.items() if abs(factor * row.algbw - row.busbw) <= 0.002 * row.busbw + 0.016]
    if row.unchecked[0] is False and len(row.unchecked) == 2:  # Two of the programs never check their in-place results.
        fits = [op for op in fits if row.unchecked[1] == (op in ("all-to-all", "send-receive"))] or fits
    stem = re.sub(r"[^a-z]", "", line.path.stem.lower())
    fits = [op for name, op in _NAMES.items() if name in stem and op in fits] or fits
    if len(fits) != 1:
        choices = " or ".join(fits) or "none of the operations that are simulated"
        raise line.error(f"the columns fit {choices}; put the program's name, such as all_gather_perf, in a line above")
    return fits[0]
