"""How long one GPU computes in a step of inference: training's roofline, scaled by any measured times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from falconsim.scenario.gpus import Gpu
from falconsim.scenario.models import Model
from falconsim.workloads.serving.memory import KvCache, hosted_experts
from falconsim.workloads.serving.weights import BF16, FP8, Format, Weights
from falconsim.workloads.serving.window import Window
from falconsim.workloads.training.compute import FLASH_EFFICIENCY, FP8_SPEEDUP, IDLE_OUTPUTS, LAUNCH_PS, Kernels
from falconsim.workloads.training.layers import ACTIVATION_TRAFFIC, NORM_TRAFFIC, RESIDUAL_TRAFFIC
from falconsim.workloads.training.parameters import Block, Matrix, attention, attention_flops, mlp
from falconsim.workloads.training.plan import VALUE_BYTES

Part = Literal["attention", "mlp", "moe"]


class Measured(NamedTuple):
    """The compute of one part of one layer, for a batch of equal requests on each TP group."""

    prefills: bool
    part: Part
    requests: int
    context_tokens: int
    """The prompt that a prefill step reads, or the tokens that a decode step looks back on."""
    time_ps: int
    tp: int
    ep: int

    @property
    def tokens(self) -> int:
        return self.requests * (self.context_tokens if self.prefills else 1)


@dataclass(frozen=True)
class Roofline:
    """The parts of one layer. `tokens` are those of a TP group."""

    model: Model
    gpu: Gpu
    cache: KvCache
    weights: Weights
    tp: int
    ep: int

    @cached_property
    def window(self) -> Window:
        return Window.of(self.model)

    def projections_ps(self, tokens: int) -> float:
        """All of attention but what grows with the context."""
        block_ps = self._block_ps(tokens, attention(self.model, self.tp), self.weights.attention)
        return self._stream_ps(tokens) + block_ps + LAUNCH_PS

    @cached_property
    def pair_ps(self) -> float:
        """For each token of a prompt, and each token that it looks back on."""
        return Kernels(self.gpu).arithmetic_ps(attention_flops(self.model, 1) / self.tp) / FLASH_EFFICIENCY

    @cached_property
    def context_ps(self) -> float:
        """For each token that a decode step looks back on. Latent attention works on the latent vector itself."""
        model, kernels = self.model, Kernels(self.gpu)
        flops = 2 * model.heads * (2 * model.kv_rank + model.rope_dim) if model.kv_rank else attention_flops(model, 1)
        arithmetic_ps = kernels.arithmetic_ps(flops / self.tp) / FLASH_EFFICIENCY
        return max(arithmetic_ps, kernels.memory_ps(self.cache.gpu_bytes(self.tp)))

    def mlp_ps(self, tokens: int) -> float:
        return self._stream_ps(tokens) + self._mlp_ps(
            tokens, mlp(self.model, self.model.mlp_width, self.tp), self.weights.mlp
        )

    def router_ps(self, tokens: int) -> float:
        matrix = Matrix(self.model.hidden, self.model.experts)
        return self._stream_ps(tokens) + Kernels(self.gpu).gemm_ps(self._own(tokens), matrix)

    def shared_expert_ps(self, tokens: int) -> float:
        width = self.model.shared_expert_hidden
        if not width:
            return 0
        return self._mlp_ps(self._own(tokens), mlp(self.model, width, self._expert_tp), self.weights.shared)

    def experts_ps(self, visits: float) -> float:
        """For so many visits to this GPU's experts. A small batch reads the weights of only those that it visits."""
        model, hosted = self.model, hosted_experts(self.model, self.ep)
        least = model.top_k if self.ep == 1 else 1  # A token's experts are all different.
        visited = max(1, round(hosted * (1 - (1 - least / hosted) ** (visits / least))))
        return self._mlp_ps(visits, mlp(model, model.expert_width, self._expert_tp), self.weights.experts, visited)

    def output_ps(self, requests: int) -> float:
        return Kernels(self.gpu).gemm_ps(requests, Matrix(self.model.hidden, -(-self.model.vocab // self.tp)))

    def predict_ps(self, measured: Measured) -> float:
        tokens, context = measured.tokens, measured.context_tokens
        if measured.part == "mlp":
            return self.mlp_ps(tokens)
        if measured.part == "moe":
            visits = self._own(tokens) * self.model.top_k
            return self.router_ps(tokens) + self.shared_expert_ps(tokens) + self.experts_ps(visits)
        if measured.prefills:
            looking_ps = self.window.pairs(context) / context * self.pair_ps
        else:
            looking_ps = self.window.mean(context, min(context, self.window.tokens)) * self.context_ps
        return self.projections_ps(tokens) + tokens * looking_ps

    @property
    def _expert_tp(self) -> int:
        return self.tp if self.ep == 1 else 1

    def _own(self, tokens: int) -> float:
        """Under expert parallelism, the GPUs of a TP group share out its tokens."""
        return tokens if self.ep == 1 else tokens / self.tp

    def _stream_ps(self, tokens: int) -> float:
        traffic = NORM_TRAFFIC[0] + RESIDUAL_TRAFFIC[self.model.style][0]
        return Kernels(self.gpu).memory_ps(tokens * self.model.hidden * traffic)

    def _mlp_ps(self, tokens: float, block: Block, stored: Format, copies: int = 1) -> float:
        activation_bytes = tokens * block.row.inputs * ACTIVATION_TRAFFIC[self.model.style][0]
        return self._block_ps(tokens, block, stored, copies) + Kernels(self.gpu).memory_ps(activation_bytes)

    def _block_ps(self, tokens: float, block: Block, stored: Format, copies: int = 1) -> float:
        return sum(self._gemm_ps(tokens, matrix, stored, copies) for matrix in block.matrices)

    def _gemm_ps(self, tokens: float, matrix: Matrix, stored: Format, copies: int) -> float:
        """Time a product as training does, but with the memory traffic of the weights as they are stored."""
        kernels = Kernels(self.gpu)
        if stored in (BF16, FP8):
            return kernels.gemm_ps(tokens, matrix, copies, fp8=stored.fp8)
        depth = (tokens / copies + matrix.inputs + matrix.outputs) / 3
        flops = 2 * tokens * matrix.size / (FP8_SPEEDUP if stored.fp8 else 1)
        # The last wave of tiles is taken to shorten with the weights, as it does for FP8.
        idle_flops = 2 * IDLE_OUTPUTS * depth * stored.bits / BF16.bits
        arithmetic_ps = kernels.arithmetic_ps(flops + idle_flops)
        size_bytes = tokens * (matrix.inputs + matrix.outputs) * VALUE_BYTES + copies * matrix.size * stored.bits / 8
        return LAUNCH_PS + max(arithmetic_ps, kernels.memory_ps(size_bytes))


def scale(roofline: Roofline, measured: Sequence[Measured], part: Part, tokens: int, *, prefills: bool) -> float:
    """Measured over predicted time, between the measured batches nearest in size. It is 1 if there are none."""
    ratios: dict[int, list[float]] = {}
    for each in measured:
        if (each.part, each.prefills) == (part, prefills):
            like = Roofline(roofline.model, roofline.gpu, roofline.cache, roofline.weights, each.tp, each.ep)
            ratios.setdefault(each.tokens, []).append(each.time_ps / like.predict_ps(each))
    if not ratios:
        return 1.0
    sizes = sorted(ratios)
    return float(np.interp(tokens, sizes, [np.mean(ratios[size]) for size in sizes]))
