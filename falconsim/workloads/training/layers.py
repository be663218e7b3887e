"""What one GPU does for one micro-batch in each part of the model: compute, and the collectives in between."""

from collections.abc import Iterable
from typing import NamedTuple

from falconsim.scenario.gpus import Gpu
from falconsim.workloads.training.compute import Kernels, LayerTimes, Times
from falconsim.workloads.training.parameters import Block, Matrix, attention_flops, dense_blocks, kv_width, mlp
from falconsim.workloads.training.plan import VALUE_BYTES, Kind, Plan
from falconsim.workloads.training.schedule import Part

# Bytes read and written for each value, forward and backward.
NORM_TRAFFIC = (4, 10)
RESIDUAL_TRAFFIC = {"gpt": (7, 13), "llama": (6, 6)}  # With bias and dropout, and without.
ACTIVATION_TRAFFIC = {"gpt": (4, 8), "llama": (6, 10)}
PERMUTE_TRAFFIC = (8, 8)  # Sorting tokens by expert, and back.
LOSS_TRAFFIC = (30, 14)  # Several passes over fp32 logits.

_TRANSPOSES = {"all-gather": "reduce-scatter", "reduce-scatter": "all-gather"}


class Transfer(NamedTuple):
    group: str
    op: str
    size_bytes: int
    name: str

    @property
    def carries_tokens(self) -> bool:
        """Whether it takes tokens to their experts, or back."""
        return self.name in ("dispatch", "combine")


class Move(NamedTuple):
    """Compute; then any transfer, with `beside_ps` of compute alongside it."""

    compute_ps: float = 0
    transfer: Transfer | None = None
    beside_ps: float = 0
    routed: bool = False
    """Whether the compute is the experts', which grows with their load."""
    weights_ps: float = 0
    """The part that makes gradients of weights: of `beside_ps` if there is any, and otherwise of `compute_ps`."""


class Work(NamedTuple):
    forward: list[Move]
    backward: list[Move]


def total_ps(moves: Iterable[Move]) -> float:
    return sum(move.compute_ps + move.beside_ps for move in moves)


def unit_work(plan: Plan, gpu: Gpu, kind: Kind, measured: LayerTimes | None = None) -> Work:
    """The backward pass includes recomputation. Measured times stretch the model's, and keep its overlaps."""
    parts = _Parts(plan, gpu)
    forward, backward = {"embedding": parts.embedding, "output": parts.output}.get(kind, lambda: parts.layer(kind))()
    again: list[Move] = []
    if kind in ("layer", "moe-layer"):
        choices = {"selective": parts.scores().forward, "up-projections": parts.up_projections(kind), "full": forward}
        again = choices.get(plan.spec.recompute, [])
    times = measured and (measured.get((gpu.name.casefold(), kind)) or measured.get(("", kind)))
    if times:
        ahead, back = times.forward_ps / total_ps(forward), times.backward_ps / total_ps(backward)
        forward, again, backward = _scale(forward, ahead), _scale(again, ahead), _scale(backward, back)
    return Work(forward, again + backward)


def _scale(moves: list[Move], factor: float) -> list[Move]:
    return [
        Move(compute_ps * factor, transfer, beside_ps * factor, routed, weights_ps * factor)
        for compute_ps, transfer, beside_ps, routed, weights_ps in moves
    ]


def part_moves(work: Work, part: Part, *, paired: bool = False) -> list[Move]:
    """Of one kind of pass. `paired` is whether it shares its slot with another."""
    if part == Part.FORWARD:
        return work.forward
    if part == Part.INPUTS:
        return list(map(_without_weights, work.backward))
    if part == Part.WEIGHTS:
        return [Move(move.weights_ps, routed=move.routed) for move in work.backward]
    return _combine_early(work.backward) if paired else work.backward


def _without_weights(move: Move) -> Move:
    if move.beside_ps:
        return move._replace(beside_ps=move.beside_ps - move.weights_ps, weights_ps=0)
    return move._replace(compute_ps=move.compute_ps - move.weights_ps, weights_ps=0)


def _combine_early(backward: list[Move]) -> list[Move]:
    """The gradients of the experts' weights are made while those of their inputs travel home."""
    moves, owed_ps = [], 0.0
    for move in backward:
        if move.routed and move.weights_ps:
            moves.append(_without_weights(move))
            owed_ps = move.weights_ps
        elif owed_ps and move.transfer and move.transfer.carries_tokens:
            moves.append(move._replace(beside_ps=owed_ps, routed=True))
            owed_ps = 0
        else:
            moves.append(move)
    return moves


def _chain(*parts: Work) -> Work:
    return Work([move for part in parts for move in part.forward], [m for part in parts[::-1] for m in part.backward])


def _send(forward: Transfer | None, backward: Transfer | None = None) -> Work:
    return Work([Move(0, forward)], [Move(0, backward)])


def _mirrored(transfer: Transfer) -> Work:
    return _send(transfer, transfer._replace(op=_TRANSPOSES[transfer.op]))


class _Parts:
    def __init__(self, plan: Plan, gpu: Gpu) -> None:
        self.plan, self.spec, self.model = plan, plan.spec, plan.model
        self.kernels = Kernels(gpu)
        self.fused = plan.fuses_attention(gpu)
        self.split, self.fp8 = self.spec.sequence_parallel, self.spec.precision == "fp8"
        self.stream_values = plan.own_tokens * self.model.hidden

    def embedding(self) -> Work:
        lookup = self._elementwise(self.plan.tokens * self.model.hidden, RESIDUAL_TRAFFIC[self.model.style])
        if self.split:
            combine = _mirrored(self._tp("reduce-scatter", "embedding"))
        else:
            combine = _send(self._tp("all-reduce", "embedding"))
        return _chain(self._batch(8, 8, mask=True), lookup, combine)

    def output(self) -> Work:
        plan = self.plan
        # A lone stage has had the mask with its tokens.
        labels = self._batch(8, 4, mask=self.spec.pp > 1)
        logits = self._column([Matrix(self.model.hidden, plan.vocab)], "output", fp8=False)
        loss = _send(Transfer("tp", "all-reduce", 4 * plan.tokens, "cross-entropy"))
        softmax = self._elementwise(plan.tokens * plan.vocab, LOSS_TRAFFIC)
        return _chain(labels, self._elementwise(self.stream_values, NORM_TRAFFIC), logits, softmax, loss, loss, loss)

    def layer(self, kind: Kind) -> Work:
        attention, *mlps = dense_blocks(self.model, kind, self.spec.tp)
        norm = self._elementwise(self.stream_values, NORM_TRAFFIC)
        residual = self._elementwise(self.stream_values, RESIDUAL_TRAFFIC[self.model.style])
        parts = [norm, self._block(attention, self.scores(), "attention"), residual, norm]
        parts += [self._block(block, self._activation(self.plan.tokens, block), "mlp") for block in mlps]
        return _chain(*parts, *([self._experts()] if kind == "moe-layer" else []), residual)

    def scores(self) -> Work:
        """Attention proper. With context parallelism, keys and values travel round a ring alongside it."""
        spec, model, tokens = self.spec, self.model, self.plan.tokens
        flops = tokens * attention_flops(model, spec.sequence) / spec.tp
        scores = tokens * spec.sequence * model.heads / spec.tp
        whole = self.kernels.attention(flops, scores, fused=self.fused, dropout=model.style == "gpt")
        if spec.cp == 1:
            return Work([Move(whole.forward_ps)], [Move(whole.backward_ps)])
        step = Times(whole.forward_ps / spec.cp, whole.backward_ps / spec.cp)
        once = Transfer("cp", "send-receive", tokens * kv_width(model, spec.tp) * VALUE_BYTES, "keys and values")
        twice = once._replace(size_bytes=2 * once.size_bytes)  # With their gradients.
        return Work(
            [*[Move(0, once, step.forward_ps)] * (spec.cp - 1), Move(step.forward_ps)],
            [Move(0, transfer, step.backward_ps) for transfer in [once, *[twice] * (spec.cp - 2), once]],
        )

    def up_projections(self, kind: Kind) -> list[Move]:
        """What is wide to keep and quick to compute again, as DeepSeek-V3 does."""
        model, tokens = self.model, self.plan.tokens
        attention, *mlps = dense_blocks(model, kind, self.spec.tp)
        moves = self._elementwise(self.stream_values, NORM_TRAFFIC).forward * 2
        moves += [Move(self.kernels.gemm_ps(tokens, matrix, fp8=self.fp8)) for matrix in attention.columns[1:]]
        moves += [move for block in mlps for move in self._activation(tokens, block).forward]
        if kind == "moe-layer":
            experts = self._activation(tokens * model.top_k, mlp(model, model.expert_width, self.spec.tp))
            moves.append(Move(total_ps(experts.forward), routed=True))
        return moves

    def _experts(self) -> Work:
        spec, model, plan = self.spec, self.model, self.plan
        router_ps = self.kernels.gemm_ps(plan.own_tokens, Matrix(model.hidden, model.experts))
        router = Work([Move(router_ps)], [Move(2 * router_ps, weights_ps=router_ps)])
        permute = self._elementwise(self.stream_values * model.top_k, PERMUTE_TRAFFIC)

        block, visits = mlp(model, model.expert_width, spec.tp), plan.tokens * model.top_k
        hosted = model.experts // spec.ep
        gemms_ps = sum(self.kernels.gemm_ps(visits, matrix, hosted, fp8=self.fp8) for matrix in block.matrices)
        ahead, back = map(total_ps, self._activation(visits, block))
        experts = Work(
            [Move(gemms_ps + ahead, routed=True)], [Move(2 * gemms_ps + back, routed=True, weights_ps=gemms_ps)]
        )

        if spec.dispatcher == "all-gather":
            gather = Transfer(
                "tp-ep" if self.split else "ep", "all-gather", spec.ep * plan.activation_bytes, "dispatch"
            )
            there, home = _mirrored(gather), _mirrored(gather._replace(op="reduce-scatter", name="combine"))
            if not self.split:
                experts = self._across_tp(experts, plan.activation_bytes)
            return _chain(router, there, permute, experts, home)
        counts = Transfer("tp-ep", "all-gather", 8 * model.experts * spec.tp * spec.ep, "token counts")
        announce = _send(None if spec.dispatcher == "deepep" else counts)  # DeepEP's dispatch sends its own.
        # The gradients of combined tokens travel as the tokens were dispatched.
        size_bytes = self.stream_values * model.top_k * VALUE_BYTES
        dispatch = Transfer(plan.dispatch_group, "all-to-all", size_bytes, "dispatch")
        combine = dispatch._replace(name="combine")
        if plan.dispatch_shards == 1:
            experts = self._across_tp(experts, plan.activation_bytes * model.top_k)
        return _chain(router, announce, permute, _send(dispatch, combine), experts, _send(combine, dispatch))

    def _across_tp(self, experts: Work, size_bytes: int) -> Work:
        gather, scatter, total = (
            Transfer("tp", op, size_bytes, "experts") for op in ("all-gather", "reduce-scatter", "all-reduce")
        )
        if self.split:
            return _chain(_mirrored(gather), experts, _mirrored(scatter))
        return _chain(_send(None, total), experts, _send(total))

    def _block(self, block: Block, middle: Work, name: str) -> Work:
        return _chain(self._column(block.columns, name, fp8=self.fp8), middle, self._row(block.row, name))

    def _column(self, matrices: list[Matrix], name: str, *, fp8: bool) -> Work:
        """Its backward collectives run alongside its two gradients."""
        gemm_ps = sum(self.kernels.gemm_ps(self.plan.tokens, matrix, fp8=fp8) for matrix in matrices)
        if not self.split:
            return Work([Move(gemm_ps)], [Move(gemm_ps, self._tp("all-reduce", name), gemm_ps, weights_ps=gemm_ps)])
        gather, hidden_ps = self._tp("all-gather", name), self._overlapped_ps(gemm_ps)
        return Work(
            [Move(0, gather, hidden_ps), Move(gemm_ps - hidden_ps)],
            [Move(0, gather, gemm_ps), Move(0, self._tp("reduce-scatter", name), gemm_ps, weights_ps=gemm_ps)],
        )

    def _row(self, matrix: Matrix, name: str) -> Work:
        gemm_ps = self.kernels.gemm_ps(self.plan.tokens, matrix, fp8=self.fp8)
        if not self.split:
            return Work([Move(gemm_ps, self._tp("all-reduce", name))], [Move(2 * gemm_ps, weights_ps=gemm_ps)])
        hidden_ps = self._overlapped_ps(gemm_ps)
        return Work(
            [Move(gemm_ps - hidden_ps, self._tp("reduce-scatter", name), hidden_ps)],
            [Move(0, self._tp("all-gather", name), hidden_ps), Move(2 * gemm_ps - hidden_ps, weights_ps=gemm_ps)],
        )

    def _overlapped_ps(self, gemm_ps: float) -> float:
        """A product that is pipelined with its collective hides it behind all but one of its `tp` pieces."""
        if self.spec.cais:
            return gemm_ps
        return gemm_ps * (1 - 1 / self.spec.tp) if self.spec.tp_comm_overlap else 0

    def _batch(self, *token_bytes: int, mask: bool) -> Work:
        """The first rank of a TP group reads the batch. The mask goes too if fused attention is switched off."""
        tokens = self.spec.micro_batch * self.spec.sequence
        sizes = [tokens * each for each in token_bytes]
        if mask and self.spec.flash_attention is False:
            sizes.append(tokens * self.spec.sequence)
        return Work([Move(0, Transfer("tp", "broadcast", size, "batch")) for size in sizes], [])

    def _activation(self, tokens: int, block: Block) -> Work:
        return self._elementwise(tokens * block.row.inputs, ACTIVATION_TRAFFIC[self.model.style])

    def _elementwise(self, values: int, traffic: tuple[int, int]) -> Work:
        return Work(*([Move(self.kernels.memory_ps(values * each))] for each in traffic))

    def _tp(self, op: str, name: str) -> Transfer:
        return Transfer("tp", op, self.plan.activation_bytes, name)
