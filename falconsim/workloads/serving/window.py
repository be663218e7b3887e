"""What a sliding window leaves of a model's KV cache and of its attention."""

from typing import NamedTuple

from falconsim.scenario.models import Model

_NO_LIMIT = 2**31


class Window(NamedTuple):
    """Sizes of a cache are counted in entries. An entry is the keys and values of one token in one layer."""

    tokens: int
    layers: int
    """The layers that look back on at most `tokens`."""
    full_layers: int
    """The layers that look back on all tokens."""

    @classmethod
    def of(cls, model: Model) -> "Window":
        if not model.window:
            return cls(_NO_LIMIT, 0, model.layers)
        layers = model.window_layers or model.layers
        return cls(model.window, layers, model.layers - layers)

    @property
    def all_layers(self) -> int:
        return self.layers + self.full_layers

    def covers(self, layer: int) -> bool:
        """Whether a layer has the window. Those without it are taken to be evenly spaced."""
        return (layer + 1) * self.full_layers // self.all_layers == layer * self.full_layers // self.all_layers

    def entries(self, tokens: int) -> int:
        """Return the size of the cache of a request with so many tokens."""
        return self.full_layers * tokens + self.layers * min(tokens, self.tokens)

    def mean(self, full: float, windowed: float) -> float:
        """Average over all layers a figure that has one value without the window, and another with it."""
        return full + (windowed - full) * self.layers / self.all_layers

    def pairs(self, tokens: int) -> float:
        """Count the tokens that the first so many of a prompt look back on, in the mean layer."""
        within = min(tokens, self.tokens)
        return self.mean(tokens * (tokens + 1) // 2, within * (within + 1) // 2 + (tokens - within) * self.tokens)
