"""Random cases are far smaller than the kernels that speculate, keep growing, use the commons or are split."""

from functools import partial

from falconsim import api

LIMITS = {
    "falconsim.decompose.execution.LEAST_SLICE": 300,
    "falconsim.decompose.execution.MOST_SLICE": 5000,
    "falconsim.decompose.execution.MOST_CREDIT": 10_000,
    "falconsim.decompose.execution._BYTES_PER_EVENT": 1000,
    "falconsim.decompose.execution._FREE_BYTES": 0,
    "falconsim.decompose.execution._SPARSE_EVENTS": 3,
    "falconsim.decompose.run.LARGE_HOPS": 0,
    "falconsim.decompose.commons.TRIAL_EVENTS": 20_000,
    "falconsim.decompose.commons._FIRST_STAY": 2,
    "falconsim.decompose.commons._LEAST_GAIN": 0.5,
    "falconsim.schedule.splitting.EVENTS_PER_PART": 2,
    "falconsim.schedule.splitting._FIRST_TRY_EVENTS": 500,
    "falconsim.kernels.core.kernel._grown": lambda rows, wanted: rows if wanted <= rows else wanted + wanted // 16,
    "falconsim.kernels.core.transplant._LEAST_DEAD_BYTES": 0,
}


def lower_limits(monkeypatch):
    for name, value in LIMITS.items():
        monkeypatch.setattr(name, value)


def split_kernels(monkeypatch, parts, gathers=False):
    """With `gathers`, the parts are gathered and dealt again after every slice."""
    monkeypatch.setattr(api, "Shortcuts", partial(api.Shortcuts, parts=parts))
    if gathers:
        monkeypatch.setattr("falconsim.decompose.execution.CHECKPOINT_S", 0)
