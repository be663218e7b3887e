"""What rank 0 orders the other ranks to do during a run."""

from collections.abc import Sequence

from falconsim.decompose.slices import Finding, Runner, Slice
from falconsim.engine.catalog import Catalog
from falconsim.kernels.core.advance import advance
from falconsim.kernels.core.mail import pack, unpack
from falconsim.kernels.core.refile import refile
from falconsim.kernels.core.stock import look_ahead, take_stock
from falconsim.kernels.jit.intrinsics import address_of
from falconsim.ranks import or_abort
from falconsim.ranks.crew import has_orders
from falconsim.ranks.world import world
from falconsim.schedule.team import team_of

_runners: list[Runner] = []


def load_kernels() -> None:
    """Compile them, or read them from the cache, so that a run's time can leave that out."""
    for function in (advance, refile, take_stock, look_ahead, *(pack, unpack) * (world().size > 1)):
        address_of(function)


def begin(catalog: Catalog, prune: bool, fast_forward: bool) -> None:
    _runners[:] = [Runner(catalog.runtime, prune=prune, fast_forward=fast_forward)]


def run_slice(piece: Slice, ranks: tuple[int, ...], ended: Sequence[int], is_spare: bool) -> Finding | None:
    """Spare work gives way as soon as another order comes. Looking for orders also lets MPI send the last report."""
    (runner,) = _runners
    runner.drop(ended)
    if len(ranks) == 1:
        return runner.run(piece, None, lambda: has_orders(world()) and is_spare)
    with or_abort(world()):
        return runner.run(piece, team_of(ranks), lambda: False)


def end() -> None:
    _runners.clear()
