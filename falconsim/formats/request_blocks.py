"""The blocks of a trace's prompts: their identities, and how many tokens each stands for."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from falconsim.errors import InputError, warn
from falconsim.workloads.serving.requests import BLOCK_TOKENS, Request

TOKEN_BLOCK = 16
"""The tokens in a block of a trace that lists token ids. It is vLLM's default."""
_USUAL_SIZES = (BLOCK_TOKENS, *(2**power for power in range(13)))
_LEAST_SHARE = 0.9
"""The share of the prompts that a block size must fit."""


def hash_tokens(token_ids: Sequence[int]) -> list[int]:
    """Return a hash for each whole block of tokens."""
    ends = range(TOKEN_BLOCK, len(token_ids) + 1, TOKEN_BLOCK)
    return [hash(tuple(token_ids[end - TOKEN_BLOCK : end])) for end in ends]


def chain(hashes: Sequence[int]) -> tuple[int, ...]:
    """Make each hash stand for all the blocks up to its own, since keys and values depend on all earlier tokens."""
    return tuple(accumulate(hashes, lambda before, own: hash((before, own))))


def find_block_tokens(path: Path, requests: Sequence[Request]) -> int:
    """Return the block size that gives the prompts as many blocks as they have hashes."""
    hashed = [each for each in requests if each.blocks]
    if not hashed:
        return BLOCK_TOKENS
    tokens, hashes = np.array([(each.prompt_tokens, len(each.blocks)) for each in hashed]).T
    longest = hashes.argmax()
    ratio = int(tokens[longest] // hashes[longest])
    for size in (*_USUAL_SIZES, max(1, ratio), ratio + 1):
        # Some traces hash a last block that is not full, and some do not.
        for blocks in (-(-tokens // size), tokens // size):
            if (blocks == hashes).mean() >= _LEAST_SHARE and size <= max(_USUAL_SIZES):
                return size
    problem = f"{path}: no block size gives the prompts as many blocks as they have hash_ids"
    if (hashes > -(-tokens // BLOCK_TOKENS)).any():
        raise InputError(f"{problem}; set the job's `block_tokens` to the tokens that a hash stands for")
    warn(f"{problem}, so they are taken as Mooncake's {BLOCK_TOKENS} tokens each; set `block_tokens` if they are not")
    return BLOCK_TOKENS
