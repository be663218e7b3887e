"""The exactness test on many random scenarios. Under mpiexec, their kernels are also moved and split.

[mpiexec -n RANKS] python benchmarks/exactness.py [COUNT] [FIRST_SEED]
"""

import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from random_scenarios import SHORTCUTS, Run, draw_scenario
from tunings import EAGER_SPLITS, SHORT_SLICES

from falconsim.ranks.world import world

REACHED = ("joins", "buffer_merges", "periods_skipped", "rollbacks", "kernel_merges", "splits")
_SMALL_HOPS = 300_000
_LEAST_S = 0.2
"""Shorter runs are mostly set-up."""


def modes_of(seed: int, is_small: bool) -> dict[str, dict[str, object]]:
    others = [mode for mode in SHORTCUTS if mode not in ("monolithic", "default")]
    modes = {mode: SHORTCUTS[mode] for mode in ("default", others[seed // 3 % len(others)])}
    if is_small:
        modes["small tuning"] = {"tuning": EAGER_SPLITS if world().size > 1 else SHORT_SLICES}
    return modes


def say(text: str) -> None:
    if world().rank == 0:
        print(text, flush=True)


def main(count: int = 2000, first_seed: int = 1000) -> int:
    warnings.simplefilter("ignore")
    tally, slowest = Counter[str](), (0.0, first_seed)
    for seed in range(first_seed, first_seed + count):
        whole, reached = Run.of(draw_scenario(seed), monolithic=True), set()
        for mode, shortcuts in modes_of(seed, whole.summary["packet_hops_executed"] < _SMALL_HOPS).items():
            cut = Run.of(draw_scenario(seed), **shortcuts)
            reached |= {key for key in REACHED if cut.effort[key]}
            if mode == "default" and whole.summary["wall_s"] > _LEAST_S:
                slowest = max(slowest, (cut.summary["wall_s"] / whole.summary["wall_s"], seed))
            if table := cut.difference(whole):
                tally["differences"] += 1
                say(f"seed {seed}, {mode}: the {table} differs")
            if cut.effort["rollbacks"] and not cut.effort["buffer_merges"] and not cut.summary.get("failure"):
                say(f"seed {seed}, {mode}: a rollback with no failure and no failed buffer check")
        tally.update(reached)
    say(f"{count} scenarios, {tally['differences']} differences; cases with { ({key: tally[key] for key in REACHED}) }")
    say(f"The default mode took at most {slowest[0]:.2f} times as long as the monolithic one, for seed {slowest[1]}.")
    return int(tally["differences"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
