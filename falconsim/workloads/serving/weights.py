"""The number formats of a model's weights."""

from typing import NamedTuple


class Format(NamedTuple):
    bits: float
    """The size of a weight, with its share of any scales."""
    fp8: bool
    """Whether products run at the GPU's 8-bit rate. Otherwise the weights are widened to 16 bits as they are read."""


BF16 = Format(16, False)
FP8 = Format(8, True)
PRECISIONS = {"bf16": BF16, "fp8": FP8, "int4": Format(4 + 20 / 128, False)}
"""`int4` has a 16-bit scale and a 4-bit zero point for each 128 weights, as AWQ does."""


class Weights(NamedTuple):
    """The format of each part of a layer. Embeddings always have 16 bits."""

    attention: Format
    mlp: Format
    shared: Format
    experts: Format

    @classmethod
    def of(cls, precision: str) -> "Weights":
        return cls(*[PRECISIONS[precision]] * len(cls._fields))

    def widened(self) -> "Weights":
        """Return the same weights on a GPU that has no FP8 arithmetic."""
        return Weights(*(Format(part.bits, False) for part in self))
