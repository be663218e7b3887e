"""The draft's errors on random congested scenarios, none of which its constants were chosen on.

python benchmarks/draft.py [COUNT] [FIRST_SEED]
"""

import random
import sys
import warnings
from collections import defaultdict
from typing import Any

import numpy as np

import falconsim
from falconsim.kernels.congestion import NAMES
from falconsim.results.fidelity import errors

ROUTINGS = (
    {"routing": "ecmp"},
    {"routing": "spray", "recovery": "selective"},
    {"routing": "adaptive", "recovery": "selective"},
    {"profile": "ultra-ethernet"},
)


def draw_scenario(seed: int) -> dict[str, Any]:
    """Congestion controls and routings take turns, so that all pairs come up."""
    draw = random.Random(seed)
    topology = {"kind": "leaf-spine", "servers": 16, "gpus_per_server": 1, "servers_per_leaf": 4}
    topology |= {"spines": draw.choice([2, 4]), "link_rate": draw.choice(["100Gbps", "200Gbps", "400Gbps"])}
    network = {"congestion_control": NAMES[seed % len(NAMES)], **ROUTINGS[seed % len(ROUTINGS)]}
    network["buffer"] = draw.choice(["16MiB", "32MiB", "64MiB"])
    size = draw.randrange(8, 40) * 10**6
    model = {"layers": 4, "hidden": draw.choice([512, 768]), "heads": 8, "vocab": 4096}
    training = {"kind": "training", "model": model, "pp": 2, "dp": 8, "sequence": 1024, "global_batch": 32}
    jobs = [
        {"kind": "flows", "pattern": "permutation", "size": size},
        {"kind": "flows", "pattern": "incast", "size": size // 2},
        {"kind": "flows", "load": draw.uniform(0.4, 0.7), "duration": "2ms", "size": size // 4},
        {"kind": "collective", "op": "all-to-all", "size": size, "placement": "scattered"},
        {"kind": "collective", "op": "all-reduce", "size": size, "placement": "scattered"},
        training | {"placement": "scattered", "overlap_grad_reduce": draw.random() < 0.5},
    ]
    return {"seed": seed, "topology": topology, "network": network, "jobs": [draw.choice(jobs)]}


def summary_of(tables: dict[str, Any]) -> dict[str, Any]:
    return falconsim.simulate(falconsim.make_scenario(tables)).summary


def spread(shares: list[float]) -> str:
    return " | ".join(f"{share:.1%}" for share in np.quantile(np.abs(shares), [0.5, 0.95, 1]))


def main(count: int = 100, first_seed: int = 0) -> None:
    """Another seed changes all that is drawn: placements, arrivals, paths and marks."""
    warnings.simplefilter("ignore")
    drafted, reseeded, speeds = defaultdict(list), defaultdict(list), []
    for seed in range(first_seed, first_seed + count):
        tables = draw_scenario(seed)
        exact, draft = summary_of(tables), summary_of(tables | {"fidelity": "draft"})
        other = summary_of(tables | {"seed": seed + 10**6})
        speeds.append(exact["wall_s"] / draft["wall_s"])
        for found, summary in ((drafted, draft), (reseeded, other)):
            for number, error in enumerate(errors(summary, exact)):
                found[error.figure].append(error.share)
                if number == 0:
                    found[f"Duration or step, {tables['network']['congestion_control']}"].append(error.share)
        shares = ", ".join(f"{error.share:+.1%}" for error in errors(draft, exact))
        print(seed, *tables["network"].values(), *tables["jobs"][0].values(), shares, file=sys.stderr)
    print("| Figure | Cases | Draft: median | 95th | Worst | Another seed: median | 95th | Worst |")
    for figure in sorted(drafted):
        print(f"| {figure} | {len(drafted[figure])} | {spread(drafted[figure])} | {spread(reseeded[figure])} |")
    print(f"The draft was {np.exp(np.log(speeds).mean()):.1f} times as quick, as a geometric mean.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
