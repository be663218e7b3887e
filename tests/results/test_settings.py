from dataclasses import replace

import pytest
from inputs import hosts
from runs import flows, run

from falconsim.results.report.against import against
from falconsim.results.report.ranking import Ranking
from falconsim.results.settings import FINISHED, Run, fold, study_of


def study(*rows):
    """Each row is a run's values, and its simulated time."""
    return fold([Run(values, FINISHED, figures={"simulated_time_ps": ps, "digest": ps}) for values, ps in rows])


def grid(times_ps):
    rows = (({"topology.link_rate": r, "network.routing": w}, ps) for (r, w), ps in times_ps.items())
    return study(*((values | {"seed": str(seed)}, ps + seed) for values, ps in rows for seed in (0, 1)))


def test_runs_are_named_by_what_differs_and_seeds_are_folded():
    results = [
        run(hosts(2, link_rate=rate), flows((0, 1, "1kB")), seed=n) for rate in ("1Gbps", "2Gbps") for n in (1, 2)
    ]
    found = study_of([*results, results[0]])
    assert [(s.label, len(s.runs)) for s in found.settings] == [("link_rate 1Gbps", 2), ("link_rate 2Gbps", 2)]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([{"t.kind": "rail", "t.leaves": "1"}, {"t.kind": "torus", "t.leaves": "2"}], ["rail", "torus"]),
        ([{"jobs.0.tp": "8", "jobs.1.tp": "1"}, {"jobs.0.tp": "4"}], ["jobs.0.tp 8, jobs.1.tp 1", "jobs.0.tp 4"]),
        ([{"n.control": "none"}, {"n.control": "hpcc"}, {}], ["control none", "hpcc", "control not set"]),
        ([{"a": "1"}, {"a": "1"}], ["result 1", "result 2"]),
    ],
)
def test_labels(values, labels):
    assert [setting.label for setting in study(*zip(values, range(9), strict=False)).settings] == labels


@pytest.mark.parametrize(("second", "verdict"), [((104, 96, 103), "is within"), ((150, 151, 153), "is beyond")])
def test_it_says_whether_a_lead_is_noise(second, verdict):
    times_ps = {"a": (100, 101, 99), "b": second}
    ranking = Ranking(study(*(({"k": k, "seed": str(n)}, ps) for k in "ba" for n, ps in enumerate(times_ps[k]))))
    assert ranking.headline() == "a ends first, at 100 ps" and verdict in ranking.margin()[0]


def test_a_draft_beside_exact_runs_is_named():
    runs = study(({"k": "a"}, 1), ({"k": "b"}, 2)).runs
    mixed = fold([replace(runs[0], figures=runs[0].figures | {"fidelity": "draft"}), runs[1]])
    assert [setting.label for setting in mixed.settings] == ["a (draft)", "b"]


def test_a_run_that_was_stopped_before_its_slow_flows_ended_cannot_win():
    job = flows((0, 1, "1kB"), (1, 0, "100kB"))
    ranking = Ranking(study_of([run(hosts(2), job, stop_time="3us"), run(hosts(2), flows((0, 1, "100kB")))]))
    assert [setting.runs[0].status for setting in ranking.ranked] == ["finished"]


def test_quantities_become_lines_in_their_order():
    found = grid(
        {(r, w): ps + len(w) for r, ps in (("1Gbps", 80), ("400Mbps", 90), ("8Gbps", 10)) for w in ("a", "bb")}
    )
    ranking = Ranking(found)
    (axes,) = against(found, ranking.ranked, found.axes, ranking.main).figure().axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["400Mbps", "1Gbps", "8Gbps"]
    assert [list(each[0].get_ydata()) for each in axes.containers] == [[91.5, 81.5, 11.5], [92.5, 82.5, 12.5]]


def test_words_become_grouped_bars_best_first():
    found = grid({("1Gbps", "ecmp"): 40, ("1Gbps", "spray"): 30, ("2Gbps", "ecmp"): 20, ("2Gbps", "spray"): 10})
    ranking = Ranking(found)
    figure = against(found, ranking.ranked, found.axes, ranking.main).figure()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["link_rate 2Gbps", "link_rate 1Gbps"]
    assert [bar.get_width() for bar in figure.axes[0].patches] == [20.5, 10.5, 40.5, 30.5]
    assert [text.get_text() for text in figure.legends[0].texts] == ["ecmp", "spray"]
