import io
import pickle

import numpy as np
import pytest
from serving import DENSE, LATENT, ROUTED, figures, serve, tables

import falconsim
from falconsim.errors import InputError, InputWarning
from falconsim.units import MS, SECOND, US

APART = {"prefill": {"tp": 4}, "decode": {"tp": 4}}
BUSY = {"count": 12, "prompt_tokens": [20, 400], "output_tokens": [1, 9]}


def times(path, **us):
    rows = [f"{name.replace('_', ',')},{1},64,{time}" for name, time in us.items()]
    path.write_text("\n".join(["phase,part,requests,context_tokens,time_us", *rows]))
    return str(path)


def test_one_request_takes_its_layers_measured_times(tmp_path):
    path = times(tmp_path / "t.csv", prefill_attention=700, prefill_mlp=300, decode_attention=60, decode_mlp=40)
    job = figures(serve(prefill={"layer_times": path}, output_tokens=2))
    output_ps = job["ttft_max_ps"] - DENSE["layers"] * 1000 * US
    assert 5 * US < output_ps < 10 * US
    assert job["tpot_max_ps"] == pytest.approx(DENSE["layers"] * 100 * US + output_ps, rel=1e-3)
    assert job["end_ps"] == job["ttft_max_ps"] + job["tpot_max_ps"]
    assert job["ttft_network_share"] == job["tpot_network_share"] == job["drift"] == 0


def test_one_request_pays_for_its_all_reduces_and_its_transfer():
    result = serve(**APART, kv_transfer="at-end", all_reduce="nccl")
    (row,) = result.requests().itertuples()
    all_reduces = 2 * DENSE["layers"] + 1
    for tokens, network_ps in (64, row.ttft_network_ps - row.kv_ps), (1, row.tpot_network_ps):
        alone = tables() | {"jobs": [{"kind": "collective", "size": tokens * DENSE["hidden"] * 2, "gpus": 4}]}
        assert (
            network_ps == all_reduces * falconsim.simulate(falconsim.make_scenario(alone)).summary["jobs"][0]["end_ps"]
        )
    packets = 64 * DENSE["layers"] * 2 * 64 * 2 // 4096  # Each GPU has one head of 64 keys and 64 values.
    assert row.kv_ps == 2 * MS + (packets + 1) * (4096 + 48) * 80 + 2 * US
    assert row.end_ps == result.summary["simulated_time_ps"]


@pytest.mark.parametrize("transfer", ["by-chunk", "by-layer", "at-end"])
@pytest.mark.parametrize(
    ("model", "src", "dst", "values"),
    [
        (DENSE, 4, 1, 512),
        (DENSE, 2, 4, 512),
        (DENSE, 8, 2, 512),
        (DENSE, 1, 8, 1024),
        (LATENT, 4, 1, 128),
        (LATENT, 1, 2, 256),
    ],
)
def test_kv_bytes(model, src, dst, values, transfer):
    pools = {"prefill": {"tp": src, "batch_tokens": 40}, "decode": {"tp": dst}}
    result = serve(model=model, gpus=8, **pools, kv_transfer=transfer, output_tokens=1)
    operations, messages = result.operations(), result.messages()
    sent = messages[messages.operation.isin(operations.operation[operations.communicator == "kv"])]
    assert figures(result)["kv_bytes"] == sent.bytes.sum() == 64 * DENSE["layers"] * values * 2
    assert sent.groupby("dst").bytes.sum().tolist() == [sent.bytes.sum() // dst] * dst


def test_sending_by_layer_hides_the_transfer():
    slow = {**APART, "prompt_tokens": 512, "kv_overhead": "0us"}
    at_end, by_layer, free = (
        serve(**slow, kv_transfer=how).requests().kv_ps[0] for how in ("at-end", "by-layer", "free")
    )
    assert free == 0
    assert by_layer == pytest.approx(at_end / DENSE["layers"], rel=0.2)


def test_one_replica_is_a_queue_with_a_fixed_service_time():
    single = {"prefill": {"batch_requests": 1}, "output_tokens": 1}
    service_ps, load = figures(serve(**single))["ttft_max_ps"], 0.6
    rows = serve(**single, count=20_000, rate=load * SECOND / service_ps).requests()
    free_ps, ends_ps = 0, []
    for arrival_ps in rows.arrival_ps.tolist():
        ends_ps.append(free_ps := max(free_ps, arrival_ps) + service_ps)
    assert rows.end_ps.tolist() == ends_ps
    assert rows.prefill_wait_ps.mean() == pytest.approx(load / (2 * (1 - load)) * service_ps, rel=0.06)


@pytest.mark.parametrize(
    ("model", "pool"), [(DENSE, {"tp": 4}), (ROUTED, {"tp": 2}), (ROUTED, {"ep": 4}), (ROUTED, {"tp": 2, "ep": 2})]
)
def test_folding_changes_no_time_and_no_packet(model, pool):
    folded, plain = (serve(**BUSY, model=model, prefill=pool, fold=fold) for fold in (True, False))
    assert folded.summary["operations"] < plain.summary["operations"]
    assert folded.requests().equals(plain.requests())
    assert folded.ports().bytes.equals(plain.ports().bytes)


def test_every_token_is_computed_once_within_the_budget():
    result = serve(**BUSY, prefill={"tp": 2, "batch_tokens": 8}, fold=False, overrides={"jobs.0.count": 3})
    job, operations = figures(result), result.operations()
    tokens = operations.bytes[operations.kind == "all-reduce"] // (2 * DENSE["hidden"])
    padding = tokens.sum() // (2 * DENSE["layers"] + 1) - (job["prompt_tokens"] + job["output_tokens"] - 3)
    assert tokens.max() == 8
    assert 0 <= padding <= 8


@pytest.mark.parametrize("transfer", ["by-chunk", "by-layer", "at-end", "free"])
def test_memory_is_never_overdrawn(transfer):
    pool = {"kv_memory": 500 * DENSE["layers"] * 1024}
    result = serve(**BUSY, prefill=pool, decode=pool, kv_transfer=transfer, kv_overhead="10us")
    rows = result.requests()
    for begin_ps, end_ps, tokens in [
        (rows.arrival_ps + rows.prefill_wait_ps, rows.first_token_ps, rows.prompt_tokens),
        (rows.first_token_ps - rows.kv_ps, rows.end_ps, rows.prompt_tokens + rows.output_tokens),
    ]:
        assert max(tokens[(begin_ps <= at_ps) & (at_ps < end_ps)].sum() for at_ps in begin_ps) <= 500
    assert figures(result)["requests_finished"] == 12


def test_block_hashes_save_prefill(tmp_path):
    line = '{{"timestamp": {}, "input_length": {}, "output_length": 2, "hash_ids": {}}}\n'.format
    (path := tmp_path / "t.jsonl").write_text(
        line(0, 1200, [1, 2, 3]) + line(50, 1200, [1, 2, 4]) + line(99, 1000, [5, 2])
    )
    rows = serve(requests=str(path), prefill={"replicas": 2}).requests()
    assert rows.cached_tokens.tolist() == [0, 1024, 0]
    assert rows.ttft_ps[1] < rows.ttft_ps[0]
    assert not serve(requests=str(path), prefix_cache=False).requests().cached_tokens.any()
    assert serve(requests=str(path), skip=1, speedup=7).requests().arrival_ps.tolist() == [0, 7 * MS]


def test_a_second_micro_batch_hides_dispatch():
    keys = {"model": ROUTED, "prefill": None, "count": 64, "gpus": 2}
    one, two = (figures(serve(**keys, decode={"ep": 4, "micro_batches": count})) for count in (1, 2))
    assert two["tpot_network_share"] < one["tpot_network_share"] / 2
    assert two["kv_bytes"] == 0


@pytest.mark.parametrize(("rate", "overloaded"), [(300, []), (30_000, ["prefill"])])
def test_an_overloaded_pool_finishes_and_says_so(rate, overloaded):
    result = serve(prefill={"batch_requests": 2}, count=200, rate=rate)
    assert figures(result)["overloaded"] == overloaded
    assert figures(result)["requests_finished"] == 200
    assert any("overloaded" in note for note in result.summary["notes"]) == bool(overloaded)


def congested(**keys):
    """A long flow shares the NIC of the one decode GPU."""
    flow = {"kind": "flows", "flows": [{"src": 2, "dst": 1, "size": "30MB"}], "background": True}
    job = {"decode": {}, "count": 6, "prompt_tokens": 100, "kv_overhead": "0us", "kv_transfer": "at-end"}
    return serve(flow, servers=3, gpus=1, rate=4000, **job | keys)


def test_passes_settle_alike_in_every_mode():
    cut, monolithic = congested(), congested(monolithic=True)
    assert figures(cut)["passes"] > 1
    assert figures(cut)["drift"] <= 0.02
    assert cut.summary["digest"] == monolithic.summary["digest"]
    assert figures(cut) == figures(monolithic)


def test_a_large_drift_is_a_warning():
    with pytest.warns(InputWarning, match="did not settle"):
        assert any("did not settle" in note for note in congested(passes=1).summary["notes"])


def test_other_traffic_on_a_folded_steps_nvlink_is_a_warning():
    flow = {"kind": "flows", "flows": [{"src": 2, "dst": 1, "size": "400MB"}], "background": True}
    with pytest.warns(InputWarning, match="fold = false"):
        serve(flow, prefill={"tp": 2}, prompt_tokens=1000)
    assert not any("fold" in note for note in serve(flow, prefill={"tp": 2}, fold=False).summary["notes"])


def test_a_later_start_changes_no_latency():
    early, late = (serve(**BUSY, **APART, rate=2000, start=start).requests() for start in ("0ms", "3ms"))
    times = ["arrival_ps", "first_token_ps", "end_ps"]
    assert late[times].equals(early[times] + 3 * MS)
    assert late.drop(columns=times).equals(early.drop(columns=times))


def test_a_stopped_run_keeps_what_finished():
    keys = {**BUSY, **APART, "start": "1ms", "kv_overhead": "0us"}
    whole = serve(**keys).requests()
    stop_ps = int(whole.end_ps.median()) + 1
    stopped = serve(**keys, overrides={"stop_time": f"{stop_ps}ps"})
    assert stopped.requests().end_ps.tolist() == np.where(whole.end_ps < stop_ps, whole.end_ps, -1).tolist()
    assert figures(serve(**keys, overrides={"stop_time": "1us"}))["requests_finished"] == 0


def test_results_are_saved_exported_and_drawn(tmp_path):
    result = serve(**APART, count=3, rate=10, overrides={"telemetry.connections": [[0, 4]]})
    opened = pickle.loads(pickle.dumps(result))
    assert opened.summary == result.summary
    assert opened.scenario == result.scenario
    opened.export("requests", text := io.StringIO(), from_ps=int(result.requests().arrival_ps[2]))
    assert text.getvalue().splitlines()[1].startswith("serve,2,")
    assert opened.gpus().compute_ps.max() < 2 * MS  # Waiting for a request is not compute.
    assert "First tokens of serve" in opened.charts()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prefill": None}, "needs a pool"),
        ({"prefill": {"tp": 3}}, "multiple of prefill.tp = 3"),
        ({"prefill": {"ep": 2}}, "needs a model with `experts`"),
        ({"prefill": {"replicas": 9}}, "needs 9 GPUs"),
        ({"model": "llama3-70b"}, "no room for a KV cache"),
        ({"decode": {"kv_memory": "100kB"}}, "request 0 needs a KV cache of 68 tokens.*`decode` has memory for 32"),
        ({"prompt_tokens": [9, 2]}, "swap"),
        ({"speedup": 2}, "need a trace"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(InputError, match=message):
        serve(**keys)


def test_a_request_that_cannot_fit_is_named_by_its_row(tmp_path):
    (path := tmp_path / "t.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,10,2\n\n1,999,2\n")
    with pytest.raises(InputError, match=r"t\.csv:4: the request needs a KV cache of 1,001 tokens"):
        serve(requests=str(path), prefill={"kv_memory": "1MB"})
