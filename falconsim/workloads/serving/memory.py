"""The KV cache: its size, the room that the weights leave for it, and which GPU sends which part of it to which."""

from collections import Counter
from dataclasses import dataclass

from falconsim.scenario.gpus import Gpu
from falconsim.scenario.models import Model
from falconsim.scenario.serving import Pool
from falconsim.workloads.serving.weights import Weights
from falconsim.workloads.training.parameters import attention, mlp
from falconsim.workloads.training.plan import VALUE_BYTES

USABLE_SHARE = 0.9
"""Of a GPU's memory, for weights and the KV cache. The rest holds activations."""
PRECISION_BYTES = {"bf16": 2, "fp8": 1}


@dataclass(frozen=True)
class KvCache:
    """Latent attention keeps one vector for all heads, and so is like a model with one KV head."""

    heads: int
    head_bytes: int
    """Of one token in one layer."""

    @classmethod
    def of(cls, model: Model, precision: str) -> "KvCache":
        value_bytes = PRECISION_BYTES[precision]
        if model.kv_rank:
            return cls(1, (model.kv_rank + model.rope_dim) * value_bytes)
        return cls(model.kv_heads or model.heads, (model.head_width + model.rope_dim + model.value_width) * value_bytes)

    def held(self, place: int, tp: int) -> range:
        """The heads of one GPU of a TP group. With more GPUs than heads, several keep copies of the same one."""
        return range(place * self.heads // tp, -(-(place + 1) * self.heads // tp))

    def gpu_bytes(self, tp: int) -> int:
        """Of one token in one layer, on the fullest GPU."""
        return max(len(self.held(place, tp)) for place in range(tp)) * self.head_bytes

    def reshard(self, src_tp: int, dst_tp: int) -> dict[tuple[int, int], int]:
        """The bytes of one token in one layer, by (sender, receiver). Those with copies of a head share its sending."""
        holders: dict[int, list[int]] = {head: [] for head in range(self.heads)}
        for src in range(src_tp):
            for head in self.held(src, src_tp):
                holders[head].append(src)
        pair_bytes = Counter[tuple[int, int]]()
        for dst in range(dst_tp):
            for head in self.held(dst, dst_tp):
                pair_bytes[holders[head][dst % len(holders[head])], dst] += self.head_bytes
        return dict(pair_bytes)


def hosted_experts(model: Model, ep: int) -> int:
    """On each GPU. Where `ep` does not divide the experts, copies of some fill the spare places."""
    return -(-model.experts // ep)


def weight_bytes(model: Model, pool: Pool, weights: Weights) -> int:
    """On one GPU. Under expert parallelism experts are whole, the shared one too; otherwise TP splits them."""
    routed = model.layers - model.dense_layers if model.experts else 0
    bits = model.layers * attention(model, pool.tp).size * weights.attention.bits
    bits += (model.layers - routed) * mlp(model, model.mlp_width, pool.tp).size * weights.mlp.bits
    split = pool.tp if pool.ep == 1 else 1
    experts = hosted_experts(model, pool.ep) * mlp(model, model.expert_width, split).size
    shared = mlp(model, model.shared_expert_hidden, split).size
    router = model.hidden * model.experts
    bits += routed * (router * weights.attention.bits + experts * weights.experts.bits + shared * weights.shared.bits)
    words = -(-model.vocab // pool.tp) * model.hidden * (1 if model.tied_embeddings else 2)
    return round(bits / 8) + words * VALUE_BYTES


def room_bytes(model: Model, pool: Pool, weights: Weights, gpu: Gpu) -> int:
    """For the KV cache on one GPU; below 0 if the weights do not fit."""
    if pool.kv_memory_bytes is not None:
        return pool.kv_memory_bytes
    return int(USABLE_SHARE * gpu.memory_bytes) - weight_bytes(model, pool, weights)
