"""Which experts the tokens of a batch visit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from falconsim.errors import InputError

MAX_SCORES = 2**24
"""Of one draw, which scores every expert for every token. A larger batch is drawn in part and scaled up."""
MAX_COMPARISONS = 2**32
"""Of one draw, which goes through all its scores once for each of a token's experts."""


@dataclass(frozen=True, eq=False)
class Visits:
    """The choices of the tokens of one expert-parallel group. Each member hosts an equal run of the experts."""

    tokens: tuple[int, ...]
    """Of each member."""
    sources: NDArray[np.int64]
    """The member that holds each token that was drawn."""
    experts: NDArray[np.int64]
    """A row for each such token, with its experts."""
    hosted: int
    """The experts of each member."""
    _by_places: dict[bytes, NDArray[np.int64]] = field(default_factory=dict, init=False)

    @property
    def hosts(self) -> NDArray[np.int64]:
        """The member that hosts each of `experts`."""
        return self.experts // self.hosted

    @cached_property
    def to_each_expert(self) -> NDArray[np.int64]:
        """For each (source, host, expert there), the visits."""
        members = len(self.tokens)
        counts = self._count(self.experts, np.ones(self.experts.shape, bool), members * self.hosted)
        return counts.reshape(members, members, self.hosted)

    @cached_property
    def to_experts(self) -> NDArray[np.int64]:
        """For each (source, host), the visits: a token counts once for each of its experts there."""
        return self._count(self.hosts, np.ones(self.experts.shape, bool), len(self.tokens))

    def to_places(self, place_of: NDArray[np.int64]) -> NDArray[np.int64]:
        """For each (source, place), the tokens with any expert there. `place_of` gives each member's place."""
        if (key := place_of.tobytes()) not in self._by_places:
            places = np.sort(place_of[self.hosts])
            self._by_places[key] = self._count(places, np.diff(places, prepend=-1) > 0, int(place_of.max()) + 1)
        return self._by_places[key]

    def _count(self, places: NDArray[np.int64], counted: NDArray[np.bool_], width: int) -> NDArray[np.int64]:
        members = len(self.tokens)
        counts = np.bincount((self.sources[:, None] * width + places)[counted], minlength=members * width)
        scales = np.divide(self.tokens, np.bincount(self.sources, minlength=members).clip(1))
        return np.rint(counts.reshape(members, width) * scales[:, None]).astype(np.int64)


class Gate(NamedTuple):
    """A token takes its `top_k` best experts, from the `top_groups` groups that hold its best ones."""

    experts: int
    top_k: int
    groups: int = 1
    top_groups: int = 1
    skew: float = 0.0

    def draw(self, tokens: Sequence[int], random: np.random.Generator, shards: int = 1) -> Visits:
        """`tokens` has an entry for each member. Each draw ranks the experts' popularity anew.

        With `shards`, so many members in a row each hold a slice of the same experts, and a token visits them all.
        """
        drawn_share = min(1, MAX_SCORES / max(1, sum(tokens) * self.experts))
        sources = np.repeat(np.arange(len(tokens)), np.ceil(np.multiply(tokens, drawn_share)).astype(np.int64))
        if (comparisons := len(sources) * self.experts * self.top_k) > MAX_COMPARISONS:
            raise InputError(
                f"drawing top_k = {self.top_k:,} of {self.experts:,} experts needs {comparisons:,} comparisons, "
                f"above the limit of {MAX_COMPARISONS:,}; lower `top_k` or `experts`"
            )
        # Pareto sampling: with these scores, the lowest `top_k` include each expert about as often as its chance.
        chances = random.permutation(popularity(self.experts, self.top_k, self.skew) * self.top_k).clip(1e-20, 1)
        scores = random.random((len(sources), self.experts), np.float32)
        scores /= 1 - scores
        scores *= (1 / chances - 1).astype(np.float32)
        if self.top_groups < self.groups:
            by_group = scores.reshape(len(sources), self.groups, self.experts // self.groups)
            barred = np.argsort(by_group.min(axis=2), kind="stable")[:, self.top_groups :]
            by_group[np.arange(len(sources))[:, None], barred] = np.inf
        hosted = self.experts * shards // len(tokens)
        host, place = np.divmod(_lowest(scores, self.top_k), hosted)
        slices = [(host * shards + shard) * hosted + place for shard in range(shards)]
        return Visits(tuple(tokens), sources, np.concatenate(slices, axis=1), hosted)


def popularity(experts: int, top_k: int, skew: float) -> NDArray[np.float64]:
    """Zipf shares of all visits. A token visits an expert once at most, so no share is above 1 / `top_k`."""
    weights = np.arange(1, experts + 1, dtype=np.float64) ** -skew
    for capped in range(top_k):
        rest = weights[capped:] / weights[capped:].sum() * (1 - capped / top_k)
        if rest[0] <= 1 / top_k:
            break
    return np.append(np.full(capped, 1 / top_k), rest)


def _lowest(scores: NDArray[np.float32], count: int) -> NDArray[np.int64]:
    """The columns of each row's lowest scores, which it overwrites.

    `argpartition` would break ties differently on different processors, and so change the result.
    """
    columns = np.empty((len(scores), count), np.int64)
    for column in columns.T:
        column[:] = scores.argmin(axis=1)
        scores[np.arange(len(scores)), column] = np.inf
    return columns
