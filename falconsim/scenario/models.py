"""Transformer shapes, and presets for published models."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from falconsim.scenario.base import resolve
from falconsim.units import Count, Index, Section

MAX_WIDTH = 2**20
MAX_EXPERTS = 2**16


def routing_fault(experts: int, top_k: int, groups: int, top_groups: int) -> str | None:
    """Why a token could not choose its experts, if it could not."""
    if top_k > experts:
        return f"top_k = {top_k} is more than experts = {experts}"
    if experts % groups:
        return f"experts = {experts} is not a multiple of expert_groups = {groups}"
    if top_k > (offered := top_groups * experts // groups):
        return f"top_k = {top_k} is more than the {offered} experts in top_groups = {top_groups} groups"
    return None


class Model(Section):
    layers: Count = Field(le=4096, description="Transformer layers.")
    hidden: Count = Field(le=MAX_WIDTH, description="Width of the residual stream.")
    heads: Count = Field(le=4096, description="Attention heads.")
    vocab: Count = Field(50257, le=2**24, description="Vocabulary, before padding.")
    style: Literal["gpt", "llama"] = Field(
        "gpt",
        description="`gpt` has biases, dropout, learned positions and a two-matrix MLP; "
        "`llama` has none of the first three, and a gated three-matrix MLP.",
    )
    ffn_hidden: Count | None = Field(None, le=MAX_WIDTH, description="Width of a dense MLP; by default 4 x `hidden`.")
    kv_heads: Count | None = Field(None, le=4096, description="Key and value heads; by default `heads`.")
    head_dim: Count | None = Field(None, le=MAX_WIDTH, description="Width of a head; by default `hidden` / `heads`.")
    value_dim: Count | None = Field(None, le=MAX_WIDTH, description="Width of a head's values; by default `head_dim`.")
    tied_embeddings: bool = Field(True, description="Whether the output layer shares the embedding's weights.")
    experts: Index = Field(0, le=MAX_EXPERTS, description="Routed experts in each layer; 0 for a dense model.")
    top_k: Count = Field(2, description="Experts that each token visits.")
    expert_groups: Count = Field(1, description="Equal groups of experts: a config's `n_group`.")
    top_groups: Count | None = Field(None, description="The most groups that a token visits; by default all.")
    expert_hidden: Count | None = Field(None, le=MAX_WIDTH, description="Width of an expert; by default `ffn_hidden`.")
    shared_expert_hidden: Index = Field(0, le=MAX_WIDTH, description="Summed width of the experts that see all tokens.")
    dense_layers: Index = Field(0, description="Layers at the start that have a dense MLP in place of experts.")
    kv_rank: Index = Field(0, le=MAX_WIDTH, description="Latent attention: rank of keys and values; 0 without it.")
    q_rank: Index = Field(0, le=MAX_WIDTH, description="Latent attention: rank of queries; 0 for full rank.")
    rope_dim: Index = Field(0, le=MAX_WIDTH, description="Latent attention: rotary width added to queries and keys.")
    window: Count | None = Field(None, lt=2**31, description="In serving: the tokens that a sliding window holds.")
    window_layers: Count | None = Field(None, description="The layers that have the `window`; by default all.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.head_dim is None and self.hidden % self.heads:
            raise ValueError(f"hidden = {self.hidden} is not a multiple of heads = {self.heads}; give `head_dim`")
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError(f"heads = {self.heads} is not a multiple of kv_heads = {self.kv_heads}")
        if self.experts and (fault := routing_fault(self.experts, self.top_k, self.expert_groups, self.open_groups)):
            raise ValueError(fault)
        if self.dense_layers > self.layers:
            raise ValueError(f"dense_layers = {self.dense_layers} is more than layers = {self.layers}")
        if self.window_layers and not (self.window and self.window_layers <= self.layers):
            raise ValueError(f"`window_layers` needs a `window`, and must be at most layers = {self.layers}")
        return self

    @property
    def open_groups(self) -> int:
        return self.top_groups or self.expert_groups

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden // self.heads

    @property
    def value_width(self) -> int:
        return self.value_dim or self.head_width

    @property
    def mlp_width(self) -> int:
        return self.ffn_hidden or 4 * self.hidden

    @property
    def expert_width(self) -> int:
        return self.expert_hidden or self.mlp_width


def _gpt(layers: int, hidden: int, heads: int, **rest: Any) -> dict[str, Any]:
    return {"layers": layers, "hidden": hidden, "heads": heads, **rest}


def _llama(layers: int, hidden: int, heads: int, ffn_hidden: int, vocab: int, **rest: Any) -> dict[str, Any]:
    family = {"style": "llama", "tied_embeddings": False, "kv_heads": 8, "head_dim": 128}
    return _gpt(layers, hidden, heads, ffn_hidden=ffn_hidden, vocab=vocab, **(family | rest))


_DEEPSEEK_EXPERTS = {"experts": 256, "top_k": 8, "expert_hidden": 2048, "shared_expert_hidden": 2048, "dense_layers": 3}
_DEEPSEEK_EXPERTS |= {"expert_groups": 8, "top_groups": 4}
_DEEPSEEK_ATTENTION = {"kv_heads": 128, "kv_rank": 512, "q_rank": 1536, "rope_dim": 64}
_PRESETS = {
    "gpt3-125m": _gpt(12, 768, 12),
    "gpt3-1.3b": _gpt(24, 2048, 16),
    "gpt3-2.7b": _gpt(32, 2560, 32),
    "gpt3-6.7b": _gpt(32, 4096, 32),
    "gpt3-13b": _gpt(40, 5120, 40),
    "gpt3-175b": _gpt(96, 12288, 96),
    "llama3-8b": _llama(32, 4096, 32, 14336, 128256),
    "llama3-70b": _llama(80, 8192, 64, 28672, 128256),
    "llama3-405b": _llama(126, 16384, 128, 53248, 128256),
    "mixtral-8x7b": _llama(32, 4096, 32, 14336, 32000, experts=8),
    "mixtral-8x22b": _llama(56, 6144, 48, 16384, 32768, experts=8),
    "qwen3-8b": _llama(36, 4096, 32, 12288, 151936),
    "qwen3-32b": _llama(64, 5120, 64, 25600, 151936),
    "qwen3-30b-a3b": _llama(48, 2048, 32, 6144, 151936, kv_heads=4, experts=128, top_k=8, expert_hidden=768),
    "qwen3-235b-a22b": _llama(94, 4096, 64, 12288, 151936, kv_heads=4, experts=128, top_k=8, expert_hidden=1536),
    "deepseek-v3": _llama(61, 7168, 128, 18432, 129280, **_DEEPSEEK_EXPERTS, **_DEEPSEEK_ATTENTION),
}
MODELS = {name: Model.model_validate(shape) for name, shape in _PRESETS.items()}


class ChangedConfig(Section):
    """A config.json, and keys of a model that take the place of its own. They are checked when the file is read."""

    model_config = ConfigDict(extra="allow")

    name: Path = Field(description="The config.json, or its folder.")


def change_model(model: Model, changes: Mapping[str, Any]) -> Model:
    """Return the model with these keys in place of its own. Raises a `ValidationError` if they do not suit it."""
    return Model.model_validate(model.model_dump(by_alias=True, exclude_unset=True) | dict(changes))


def _choose(value: object, info: ValidationInfo) -> Model | ChangedConfig | Path:
    if isinstance(value, ChangedConfig):
        return value
    if isinstance(value, str | Path):
        return _find(value, info)
    if not isinstance(value, Mapping) or "name" not in value:
        return Model.model_validate(value)
    changes = dict(value)
    named = _find(str(changes.pop("name")), info)
    if isinstance(named, Path):
        return ChangedConfig.model_validate({"name": named} | changes)
    return change_model(named, changes)


def _find(value: str | Path, info: ValidationInfo) -> Model | Path:
    """Return the preset of this name, or the path of a config.json."""
    name = str(value).casefold()
    if name in MODELS:
        return MODELS[name]
    path = resolve(Path(value), info)
    if name.endswith(".json") or (name and path.is_dir()):
        return path
    close = difflib.get_close_matches(name, MODELS, n=1)
    raise ValueError(
        f"{str(value)!r} is neither a preset nor a config.json; "
        + (f"did you mean {close[0]!r}? " if close else "")
        + f"The presets are {', '.join(MODELS)}"
    )


ModelChoice = Annotated[Model | ChangedConfig | Path, BeforeValidator(_choose)]
"""A preset's name or an inline table, which become a `Model`; or the path of a Hugging Face config.json.

A table with a `name` is that preset or config.json, with the table's other keys in place of its own.
"""
