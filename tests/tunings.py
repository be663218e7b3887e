"""Random cases are far smaller than the kernels that are checkpointed, moved or split. These tunings scale to them."""

from falconsim.kernels.tuning import Tuning

SHORT_SLICES = Tuning(
    slice_events=1500, checkpoint_bytes_per_event=300, dense_events=4, least_key_rows=300, growth=1.05
)
EAGER_SPLITS = SHORT_SLICES.model_copy(
    update={
        "slice_events": 400,
        "moved_bytes_per_event": 10**5,
        "exchange_events": 0,
        "crossing_share": 0.0,
        "remote_hops": 0,
        "search_events": 300,
    }
)
