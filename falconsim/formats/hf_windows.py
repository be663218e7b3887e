"""The keys of a Hugging Face config that limit how far back some layers look."""

from collections.abc import Mapping
from typing import Any

from falconsim.errors import InputError

_SIZES = ("sliding_window", "sliding_window_size", "attention_chunk_size")
_PERIODS = {"gemma2": 2, "gpt_oss": 2, "gemma3": 6, "gemma4": 6, "cohere2": 4, "exaone4": 4, "olmo3": 4, "llama4": 4}
"""In these families, one layer in so many sees all tokens, unless the config says otherwise."""
_USUAL_SIZES = {"gemma2": 4096, "gemma3": 4096, "gpt_oss": 128}
_SWITCHED_OFF = ("qwen", "smollm3", "dots1")
"""The families whose window applies only where the config asks for it."""


def read_window(config: Mapping[str, Any], family: str, layers: int) -> dict[str, int]:
    """Return a model's `window` and `window_layers`, or nothing if all its layers see all tokens."""
    key = next((key for key in _SIZES if config.get(key)), _SIZES[0])
    size = config.get(key, _USUAL_SIZES.get(family))
    if not size or config.get("use_sliding_window") is False:
        return {}
    if isinstance(size, list):
        count = sum(map(bool, size[:layers]))
        size = next(filter(None, size), 1)
    else:
        count = _count_layers(config, family, layers)
    if not isinstance(size, int | float) or not 1 <= size < 2**31:
        raise InputError(f"{key}: should be a number of tokens, 1 or more")
    reach = config.get("max_position_embeddings")
    if not count or (isinstance(reach, int) and size >= reach):
        return {}
    return {"window": int(size), "window_layers": count}


def _count_layers(config: Mapping[str, Any], family: str, layers: int) -> int:
    """Count the layers that have the window."""
    for key in ("layer_types", "hybrid_layer_pattern", *(["no_rope_layers"] if family == "llama4" else [])):
        kinds = config.get(key)
        if kinds and isinstance(kinds, list):
            return sum(kinds[n % len(kinds)] in (1, "sliding_attention", "chunked_attention") for n in range(layers))
    if family.startswith(_SWITCHED_OFF) or "max_window_layers" in config:
        full = config.get("max_window_layers", 0)
        return max(0, layers - full) if config.get("use_sliding_window") and isinstance(full, int) else 0
    period = config.get("sliding_window_pattern") or config.get("_sliding_window_pattern") or _PERIODS.get(family)
    if isinstance(period, str):  # EXAONE spells its pattern like "LLLG", for local and global.
        return sum(period[n % len(period)] == "L" for n in range(layers))
    return layers - layers // period if isinstance(period, int) and period > 0 else layers
