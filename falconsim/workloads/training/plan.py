"""A training job with its defaults resolved and its degrees checked against each other."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import lcm
from typing import Literal, NamedTuple

from falconsim.errors import InputError
from falconsim.scenario.gpus import Gpu
from falconsim.scenario.models import Model
from falconsim.scenario.training import TrainingJob
from falconsim.workloads.collectives.pieces import split
from falconsim.workloads.training.schedule import Schedule

VALUE_BYTES = 2
"""Of an activation or a parameter."""

Kind = Literal["embedding", "layer", "moe-layer", "output"]


class Unit(NamedTuple):
    """A part of the model that is never split between stages."""

    kind: Kind
    layer: int = 0


@dataclass(frozen=True)
class Plan:
    spec: TrainingJob
    model: Model
    micro_batches: tuple[int, ...]
    """Of each replica, in an iteration."""
    chunk_layers: tuple[int, ...]
    """In model order."""

    @classmethod
    def of(cls, spec: TrainingJob, model: Model, dp: int) -> "Plan":
        _check_degrees(spec, model, dp)
        plan = cls(spec, model, _micro_batches(spec, dp), _chunk_layers(spec, model))
        _check_schedule(spec, plan.micro_batches)
        together = dp if spec.fsdp else plan.coupled_replicas
        if any(len(set(plan.micro_batches[at : at + together])) > 1 for at in range(0, dp, together)):
            raise InputError(
                f"`replica_batches` must be equal within each run of {together} replicas, "
                f"which {'fsdp' if spec.fsdp else 'ep'} joins in every pass"
            )
        return plan

    @property
    def dp(self) -> int:
        return len(self.micro_batches)

    @cached_property
    def schedule(self) -> Schedule:
        return _schedule(self.spec)

    @property
    def redraws_routing(self) -> bool:
        """Whether each micro-batch of each expert-parallel group has popular experts of its own."""
        usual = "per-layer" if self.spec.dispatcher == "deepep" else "per-micro-batch"
        return bool(self.spec.expert_skew) and (self.spec.expert_routing or usual) == "per-micro-batch"

    @property
    def coupled_replicas(self) -> int:
        """How many neighbouring replicas share their experts."""
        return lcm(self.spec.ep, self.spec.cp) // self.spec.cp

    @property
    def tokens(self) -> int:
        """Of a micro-batch, on one context-parallel rank."""
        return self.spec.micro_batch * self.spec.sequence // self.spec.cp

    @property
    def dispatch_shards(self) -> int:
        """The GPUs that each visit to an expert reaches. Megatron's DeepEP sends a token to all of its TP group."""
        return self.spec.tp if self.spec.dispatcher == "deepep" and self.spec.sequence_parallel else 1

    @property
    def dispatch_group(self) -> str:
        """The group over which tokens are dispatched."""
        return "tp-ep" if self.dispatch_shards > 1 else "ep"

    @property
    def own_tokens(self) -> int:
        """Those that one GPU holds between layers."""
        return self.tokens // self.spec.tp if self.spec.sequence_parallel else self.tokens

    @property
    def activation_bytes(self) -> int:
        return self.tokens * self.model.hidden * VALUE_BYTES

    @property
    def gradient_bytes(self) -> int:
        """Of one parameter."""
        return 2 if self.spec.precision == "fp16" else 4

    @property
    def vocab(self) -> int:
        """One GPU's part, padded as Megatron-LM pads it."""
        return -(-self.model.vocab // (128 * self.spec.tp)) * 128

    @cached_property
    def _chunks(self) -> list[list[Unit]]:
        dense = self.model.dense_layers if self.model.experts else self.model.layers
        layers = [Unit("layer" if layer < dense else "moe-layer", layer) for layer in range(self.model.layers)]
        ends = accumulate(self.chunk_layers)
        chunks = [layers[end - count : end] for end, count in zip(ends, self.chunk_layers, strict=True)]
        chunks[0].insert(0, Unit("embedding"))
        chunks[-1].append(Unit("output"))
        return chunks

    def chunks(self, stage: int) -> list[list[Unit]]:
        return [self._chunks[place] for place in self.schedule.held(stage)]

    def stage_layers(self, stage: int) -> int:
        return sum(self.chunk_layers[place] for place in self.schedule.held(stage))

    def copies(self, group: str) -> int:
        """How many GPUs hold each parameter that is reduced on "dp" or on "expert-dp"."""
        pipelines = 2 if self.schedule.is_mirrored else 1
        return pipelines * self.dp * self.spec.cp // (self.spec.ep if group == "expert-dp" else 1)

    def fuses_attention(self, gpu: Gpu) -> bool:
        if self.spec.flash_attention is None:
            return not (gpu.name == "a100" and self.model.style == "gpt" and self.spec.cp == 1)
        return self.spec.flash_attention


def megatron_objections(spec: TrainingJob, model: Model) -> list[str]:
    """Why Megatron-LM would not run a plan that can be simulated all the same."""
    routed = model.experts and model.dense_layers < model.layers
    sizes = {
        "kv_heads": model.kv_heads or model.heads,
        "ffn_hidden": model.mlp_width if model.dense_layers or not routed else 0,
        "expert_hidden": model.expert_width if routed else 0,
    }
    objections = [
        f"{name} = {size} is not a multiple of tp = {spec.tp}; lower `tp`"
        for name, size in sizes.items()
        if size % spec.tp
    ]
    if routed and spec.tp > 1 and not spec.sequence_parallel:
        objections.append("experts with `tp` above 1 need `sequence_parallel`")
    if spec.overlap_param_gather and not spec.overlap_grad_reduce:
        objections.append("`overlap_param_gather` needs `overlap_grad_reduce`")
    return objections


def _divides(what: str, total: int, by: str, parts: int) -> None:
    if total % parts:
        raise InputError(f"{what} = {total} must be a multiple of {by} = {parts}")


def _check_degrees(spec: TrainingJob, model: Model, dp: int) -> None:
    _divides("the model's heads", model.heads, "tp", spec.tp)
    _divides("sequence", spec.sequence, "cp", spec.cp)
    if spec.sequence_parallel:
        _divides("with sequence_parallel, sequence", spec.sequence, "tp x cp", spec.tp * spec.cp)
    if not model.experts and (spec.ep > 1 or spec.expert_skew):
        raise InputError("`ep` and `expert_skew` need a model with `experts`")
    if not model.experts and spec.dispatcher == "deepep":
        raise InputError('dispatcher = "deepep" needs a model with `experts`')
    _divides("the model's experts", model.experts, "ep", spec.ep)
    _divides("dp x cp", dp * spec.cp, "ep", spec.ep)


def _schedule(spec: TrainingJob) -> Schedule:
    return Schedule(spec.schedule, spec.pp, spec.virtual_stages)


def _check_schedule(spec: TrainingJob, micro_batches: tuple[int, ...]) -> None:
    schedule, named = _schedule(spec), f'schedule = "{spec.schedule}"'
    if spec.virtual_stages > 1 and spec.schedule != "1f1b":
        raise InputError(f"{named} sets each stage's chunks itself; leave out `virtual_stages`")
    if schedule.is_mirrored and spec.pp % 2:
        raise InputError(f'{named} needs an even `pp`, not {spec.pp}; "dualpipe-v" takes any')
    for count in set(micro_batches):
        if (schedule.is_dual and count < 2 * spec.pp) or (schedule.is_mirrored and count % 2):
            raise InputError(
                f"{named} needs {'an even number of ' * schedule.is_mirrored}at least 2 x pp = {2 * spec.pp} "
                f"micro-batches for each replica (global_batch / dp / micro_batch), not {count}; raise `global_batch`"
            )


def _micro_batches(spec: TrainingJob, dp: int) -> tuple[int, ...]:
    if spec.replica_batches is None:
        batch = spec.global_batch or dp * spec.micro_batch
        _divides("global_batch", batch, "dp x micro_batch", dp * spec.micro_batch)
        samples = (batch // dp,) * dp
    else:
        samples = spec.replica_batches
        if len(samples) != dp:
            raise InputError(f"`replica_batches` has {len(samples)} entries, but dp = {dp}")
        if spec.global_batch not in (None, sum(samples)):
            raise InputError(f"`replica_batches` sums to {sum(samples)}, but global_batch = {spec.global_batch}")
    for count in set(samples):
        _divides("an entry of replica_batches", count, "micro_batch", spec.micro_batch)
        if spec.virtual_stages > 1:
            what = "with virtual_stages, a replica's micro-batches (global_batch / dp / micro_batch)"
            _divides(what, count // spec.micro_batch, "pp", spec.pp)
    return tuple(count // spec.micro_batch for count in samples)


def _chunk_layers(spec: TrainingJob, model: Model) -> tuple[int, ...]:
    schedule, given = _schedule(spec), spec.stage_layers
    chunks = schedule.places
    if given is None:
        if chunks > model.layers + 2 * (chunks > 2):
            product = "2 x pp" if spec.schedule == "dualpipe-v" else "pp x virtual_stages"
            raise InputError(f"{product} = {chunks} is too many for a model of {model.layers} layers")
        # The last chunk, and then the first, get fewer layers, since they also hold the output and the embedding.
        counts = split(model.layers, chunks)
        return tuple(counts[-2:-1] + counts[:-2] + counts[-1:])
    if sum(given) != model.layers:
        raise InputError(f"`stage_layers` sums to {sum(given)}, but the model has {model.layers} layers")
    if len(given) == chunks:
        return given
    if len(given) != spec.pp or chunks > 2 * model.layers:
        raise InputError(
            f"`stage_layers` has {len(given)} entries; give one for each of {spec.pp} stages, or each chunk"
        )
    by_place: dict[int, int] = {}
    for stage, layers in enumerate(given):
        by_place.update(zip(schedule.held(stage), split(layers, chunks // spec.pp), strict=True))
    return tuple(by_place[place] for place in range(chunks))
