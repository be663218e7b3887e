"""What each tuning constant gains: a run with the default, beside one with another value.

python benchmarks/tuning.py               the constants that matter on one rank
mpiexec -n 2 python benchmarks/tuning.py  those that matter on several
"""

import warnings
from typing import NamedTuple

from timing import SCENARIOS

import falconsim
from falconsim import pipeline
from falconsim.kernels.tuning import Tuning
from falconsim.ranks import together
from falconsim.ranks.world import world

DRAFT = "fidelity=draft"
SMALL_WAVE = ("wave-1024", "topology.servers=256")


class Trial(NamedTuple):
    constant: str
    other: float
    scenario: tuple[str, ...]
    """Its name and settings."""


ON_ONE_RANK = (
    Trial("checkpoint_bytes_per_event", 1000, ("poisson-256", DRAFT)),
    Trial("dense_events", 0, ("gpt13b-128",)),
    Trial("least_key_rows", 0, ("gpt175b-1024", DRAFT)),
    Trial("hops_per_key_row", 10**6, ("deepseek-v3-256", DRAFT)),
    Trial("most_key_rows", 1 << 12, ("deepseek-v3-256", DRAFT)),
    Trial("growth", 1.05, ("poisson-256", DRAFT)),
)
ON_SEVERAL_RANKS = (
    Trial("slice_events", 20_000, ("llama70b-256-overlap", DRAFT)),
    Trial("moved_bytes_per_event", 10**5, ("poisson-256", DRAFT)),
    Trial("exchange_events", 3000, SMALL_WAVE),
    Trial("crossing_share", 8.0, SMALL_WAVE),
    Trial("remote_hops", 0, ("gpt175b-1024", DRAFT)),
    Trial("search_events", 0, ("gpt13b-128",)),
)


def main() -> None:
    warnings.simplefilter("ignore")
    for trial in ON_ONE_RANK if world().size == 1 else ON_SEVERAL_RANKS:
        name, *settings = trial.scenario
        model = pipeline.prepare(falconsim.load_scenario(SCENARIOS / f"{name}.toml", settings))
        default_s, other_s = (
            pipeline.run(model, pipeline.Shortcuts(tuning=tuning)).effort.wall_s
            for tuning in (Tuning(), Tuning(**{trial.constant: trial.other}))
        )
        case = " ".join(trial.scenario)
        print(f"{trial.constant} = {trial.other:g}: {other_s / default_s:.2f}x the {default_s:.2g} s of {case}")


if __name__ == "__main__":
    together(main)
