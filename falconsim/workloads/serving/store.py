"""The memory of one TP group: what its requests hold, and the blocks of earlier prompts that it still has."""

from collections import Counter, OrderedDict
from itertools import takewhile

from falconsim.workloads.serving.requests import Request
from falconsim.workloads.serving.window import Window


class Store:
    """Counts entries, as `Window` does. A block of a prompt is held once, however many requests begin with it."""

    def __init__(self, capacity_tokens: int, window: Window) -> None:
        self._window = window
        self._free = capacity_tokens * window.all_layers
        self._holders = Counter[int]()
        """How many requests hold each block in the layers that see all tokens."""
        self._window_holders = Counter[int]()
        """The same for the layers with a window, which only the requests that fit within it can share."""
        self._idle = OrderedDict[int, None]()
        """The blocks that no request holds, least recently used first. They live in whatever memory is free."""

    def cached_tokens(self, request: Request) -> int:
        """The last token is always computed, since the answer's first comes from it."""
        found = sum(1 for _ in takewhile(lambda block: block in self._holders or block in self._idle, request.blocks))
        return min(max(found * request.block_tokens, request.cached_tokens), request.prompt_tokens - 1)

    def has_room(self, request: Request, tokens: int) -> bool:
        return self._unshared(request, tokens) <= self._free

    def take(self, request: Request, tokens: int) -> None:
        """Hold memory for so many tokens of the request, and forget the idle blocks that lay there."""
        self._free -= self._unshared(request, tokens)
        blocks = request.whole_blocks
        for holders, _ in self._shares(tokens):
            holders.update(blocks)
        for block in blocks:
            self._idle.pop(block, None)
        self._forget(request.block_tokens)

    def release(self, request: Request, tokens: int) -> None:
        blocks = request.whole_blocks
        for holders, _ in self._shares(tokens):
            for block in blocks:
                holders[block] -= 1
                if not holders[block]:
                    holders.pop(block)
        self._free += self._unshared(request, tokens)
        for block in reversed(request.blocks):  # The start of a prompt is the last to be forgotten.
            if block not in self._holders:
                self._idle[block] = None
                self._idle.move_to_end(block)

    def _forget(self, block_tokens: int) -> None:
        while len(self._idle) * block_tokens * self._window.all_layers > self._free:
            self._idle.popitem(last=False)

    def _unshared(self, request: Request, tokens: int) -> int:
        """Count the entries of the request that no other holds."""
        entries = self._window.entries(tokens)
        for holders, layers in self._shares(tokens):
            shared = sum(1 for _ in takewhile(holders.__contains__, request.whole_blocks))
            entries -= shared * request.block_tokens * layers
        return entries

    def _shares(self, tokens: int) -> list[tuple[Counter[int], int]]:
        """List the kinds of layer in which a request of so many tokens shares blocks, with the number of each."""
        shares = [(self._holders, self._window.full_layers)]
        if self._window.layers and tokens <= self._window.tokens:
            shares.append((self._window_holders, self._window.layers))
        return shares
