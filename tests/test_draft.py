"""A draft is close to the exact run, executes far less, and always says what it is."""

import json

import pytest
from fabrics import clos, fcts_ps, flows, incast, lone_fct_ps, run, star
from runs import ROOT

import falconsim
from falconsim.results.fidelity import errors

DRAFT = {"fidelity": "draft"}


def both(topology, *jobs, **network):
    return run(topology, *jobs, top=DRAFT, **network), run(topology, *jobs, **network)


@pytest.mark.parametrize("packets", [1, 3, 500, 20_000])
def test_a_lone_flow_takes_as_long_as_its_packets_would(packets):
    """Only the acknowledgement of the last train is longer than that of a packet."""
    draft = run(clos(2, 1, 1), flows((0, 1, packets * 1000)), top=DRAFT)
    assert fcts_ps(draft)[0] == pytest.approx(lone_fct_ps(packets, 3), rel=0.003 * (packets > 3))


def test_small_messages_keep_real_packets():
    draft, exact = both(star(3), flows((1, 0, 3000), (2, 0, 3000)))
    assert draft.summary["packet_hops_executed"] == exact.summary["packet_hops_executed"]


def test_counters_are_of_real_packets_with_their_headers_and_acknowledgements():
    draft, exact = both(clos(2, 2, 1), flows((0, 2, "5MB"), (3, 1, "3MB")), ack_every=1)
    assert draft.ports()[["packets", "bytes"]].equals(exact.ports()[["packets", "bytes"]])
    assert draft.summary["packet_hops_executed"] < exact.summary["packet_hops_executed"] / 20


def test_a_steady_flow_lengthens_its_trains():
    """It begins with 24 packets, a sixteenth of the marking level."""
    summary = run(star(2), flows((0, 1, "400MB")), top=DRAFT, payload=4096, monolithic=True).summary
    assert 100 < summary["packet_hops"] / summary["packet_hops_executed"] <= 8 * 24


@pytest.mark.parametrize("algorithm", ["dcqcn", "dctcp", "hpcc", "nscc", "swift", "none"])
def test_an_incast_ends_at_about_the_same_time(algorithm):
    draft, exact = both(
        star(5), incast(4, "20MB"), congestion_control=algorithm, buffer="8MiB" if algorithm != "dcqcn" else "64MiB"
    )
    assert fcts_ps(draft).max() == pytest.approx(fcts_ps(exact).max(), rel=0.1 if algorithm == "dcqcn" else 0.03)
    assert draft.summary["drops"] == 0
    assert bool(draft.summary["pauses"]) == bool(exact.summary["pauses"])


def test_each_packet_of_a_train_has_its_own_chance_of_a_mark():
    """With no congestion control, PFC holds the queue between the two levels."""
    levels = [{"kmin": "10KB", "kmax": "20MB", "pmax": 0.5}]
    draft, exact = both(star(3), incast(2, "40MB"), congestion_control="none", ecn=levels)
    assert draft.summary["ecn_marks"] == pytest.approx(exact.summary["ecn_marks"], rel=0.1)


@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
def test_lost_trains_are_sent_again(recovery):
    draft = run(star(2), flows((0, 1, "20MB")), top=DRAFT, loss_rate=2e-4, recovery=recovery, timeout="50us")
    assert draft.summary["drops"] and draft.summary["bytes_delivered"] == 20_000_000


@pytest.mark.parametrize(
    "network",
    [{"receiver_credits": True}, {"routing": "spray"}, {"congestion_control": str(ROOT / "examples/delay_aimd.py")}],
)
def test_what_cannot_be_drafted_runs_exactly_with_a_note(network):
    draft, exact = both(clos(2, 2, 2), flows((0, 2, "200kB"), (1, 2, "200kB")), timeout="50us", **network)
    assert (draft.summary["fidelity"], draft.summary["digest"]) == ("exact", exact.summary["digest"])
    assert "ran exactly" in draft.summary["notes"][0]


def test_every_output_names_it(cli):
    ran = cli("run", "examples/incast.toml", "--draft", "-o", "draft.h5")
    assert "(draft)" in ran.out and falconsim.open_result("draft.h5").summary["fidelity"] == "draft"
    assert json.loads(cli("run", "examples/incast.toml", "--json", "-o", "exact.h5").out)["fidelity"] == "exact"
    cli("report", "draft.h5", "-o", "one.html")
    cli("report", "draft.h5", "exact.h5", "-o", "two.html")
    cli("sweep", "examples/incast.toml", "--draft", "--set", "sweep.seed=[1]", "-o", "swept")
    for path, words in (("one.html", "Draft"), ("two.html", "mixes drafts"), ("swept/summary.csv", "draft")):
        with open(path) as file:  # noqa: PTH123
            assert words in file.read()


def test_verify_prints_the_errors_and_the_times(cli):
    ended = cli("verify", "examples/incast.toml", "--draft")
    assert ended.status == 0 and "Mean completion time" in ended.out and "times as quick" in ended.out


def test_errors_are_shares_of_the_exact_figures():
    draft, exact = (
        {"jobs": [{"name": "a", "start_ps": 10, "end_ps": 10 + ps, "fct_mean_ps": 50}]} for ps in (110, 100)
    )
    assert [(each.figure, round(each.share, 6)) for each in errors(draft, exact)] == [
        ("Duration", 0.1),
        ("Mean completion time", 0),
    ]
