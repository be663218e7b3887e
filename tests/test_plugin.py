import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from fabrics import BASE_RTT_PS, Bottleneck, fcts_ps, flows, incast, lone_fct_ps, run, star

from falconsim import InputError, load_scenario, make_scenario, open_result, simulate, sweep
from falconsim.kernels.plugins.plugin import built_in
from falconsim.units import MS, US

EXAMPLES = Path(__file__).parents[1] / "examples"
HEAD = """\
from falconsim.plugin import *
class Parameters(Section):
    parts: int = 0
class State(Record):
    acks: int
    seen: IntPerHop
def share(total, parts=2):
    return total // parts
def on_ack(flow, state, parameters, ack):
    state.acks += 1
"""


def plugin(folder, text):
    (folder / "my.py").write_text(text)
    return str(folder / "my.py")


def run_with(folder, text, **network):
    return run(star(2), flows((0, 1, "1MB")), congestion_control=plugin(folder, text), **network)


def test_the_example_holds_its_target_and_shares_fairly():
    link = Bottleneck(str(EXAMPLES / "delay_aimd.py"), [0, "100us", "200us"], 4 * MS, plugin={"target_delay": "6us"})
    assert link.rtt_ps - BASE_RTT_PS == pytest.approx(6 * US, rel=0.25)
    assert link.fairness > 0.95


def test_the_example_scenario_is_exact():
    scenario = load_scenario(EXAMPLES / "plugin.toml")
    assert simulate(scenario).summary["digest"] == simulate(scenario, monolithic=True).summary["digest"]


def test_a_copy_of_a_built_in_algorithm_gives_its_results(tmp_path):
    copy = plugin(tmp_path, Path(built_in("congestion_control", "dcqcn").__file__).read_text())
    own = run(star(5), incast(4, "2MB"), congestion_control=copy, plugin={"gain": 0.1}).summary
    assert own["ecn_marks"] > 0
    assert own["digest"] == run(star(5), incast(4, "2MB"), dcqcn={"gain": 0.1}).summary["digest"]


def test_helpers_parameters_and_edits_take_effect(tmp_path):
    for call, parts in ("share(flow.line_rate_bps)", 2), ("share(flow.line_rate_bps, parameters.parts)", 4):
        result = run_with(tmp_path, f"{HEAD}    flow.rate_bps = {call}\n", plugin={"parts": 4})
        assert fcts_ps(result)[0] == pytest.approx(parts * lone_fct_ps(1000, 1), rel=0.1)


def test_a_sweep_runs_again_after_an_edit(tmp_path):
    scenario, times_ps = tmp_path / "s.toml", []
    scenario.write_text((EXAMPLES / "plugin.toml").read_text().replace("delay_aimd", "my").replace("target_", "#"))
    for parts in 16, 32:
        plugin(tmp_path, f"{HEAD}    flow.rate_bps = share(flow.line_rate_bps, {parts})\n")
        times_ps.append(sweep(scenario, tmp_path / "out")["simulated_time_ps"].item())
    assert times_ps[1] == pytest.approx(2 * times_ps[0], rel=0.05)


def test_it_travels_without_its_file_and_results_outlive_it(tmp_path):
    path = plugin(tmp_path, HEAD)
    scenario = make_scenario({"topology": star(2), "jobs": [incast(1, 1)], "network": {"congestion_control": path}})
    sent = pickle.dumps(scenario.network.control)
    simulate(scenario).save(tmp_path / "out.h5")
    Path(path).unlink()
    receive = "import pickle, sys; assert all(pickle.load(sys.stdin.buffer).addresses)"
    subprocess.run([sys.executable, "-c", receive], input=sent, check=True)
    assert open_result(tmp_path / "out.h5").scenario.network.congestion_control == Path(path)
    with pytest.raises(InputError, match=r"my\.py: cannot be read"):
        simulate(scenario)


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("    if ack.marked\n", "11: SyntaxError"),
        ("x = 1 / 0\n", "11: ZeroDivisionError"),
        ("import my_helpers\n", "11: cannot import my_helpers"),
        ("from numpy import random\n", "11: a random stream"),
        ("TRAITS = Traits(window='big')\n", "11: ValueError: window must be"),
        ("def start(flow):\n    pass\n", r"11: write `def start\(flow, state, parameters\):`"),
        ("    flow.rate = 1\n", "11: does not compile: there is no field `rate`"),
        ("    state.acks = missing\n", "11: does not compile: .*'missing'"),
        ("    state.acks = share('text')\n", "8: does not compile"),
        ("    state.acks = [1, 2][state.acks]\n", "11: does not compile: hooks cannot make lists"),
        ("    return 1\n", "11: does not compile: a hook returns nothing"),
        ("    parameters.parts = 1\n", "11: does not compile: parts is read-only"),
        ("    flow.bdp_bytes = 1\n", "11: does not compile: bdp_bytes is read-only"),
        ("    state.acks = share(1, parameters.parts)\n", "8: ZeroDivisionError"),
        ("    state.seen[state.acks] = 1\n", "11: IndexError"),
        ("    if state.acks > 5:\n        raise ValueError('enough')\n", "12: ValueError: enough"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, tail, message):
    with pytest.raises(InputError, match=rf"my\.py:{message}"):
        run_with(tmp_path, HEAD + tail)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("on_ack", "on_acks", "1: defines no hook"),
        ("acks: int", "acks: int = 1", "5: state begins as zeros"),
        ("parts: int = 0", "parts: str = ''", "3: the parameter parts must be"),
        ("State(Record)", "State", r"4: write `class State\(Record\):`"),
    ],
)
def test_a_misshapen_file_says_what_to_write(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"my\.py:{message}"):
        run_with(tmp_path, HEAD.replace(old, new))


@pytest.mark.parametrize(
    ("table", "message"),
    [({"part": 1}, r"\.part: .*did you mean `parts`"), ({"parts": "x"}, r"\.parts"), ({"parts": 2**70}, ": .*64 bits")],
)
def test_a_bad_parameter_is_named(tmp_path, table, message):
    with pytest.raises(InputError, match=rf"network\.plugin{message}"):
        run_with(tmp_path, HEAD, plugin=table)


def test_a_timer_that_never_moves_on_is_an_error(tmp_path):
    hooks = (f"def {name}(flow, state, parameters):\n    flow.timer_ps = 1\n" for name in ("start", "on_timer"))
    with pytest.raises(InputError, match="on_timer must set timer_ps after now_ps"):
        run_with(tmp_path, "".join(hooks))


def test_the_manuals_plug_in_keeps_an_incast_from_pausing(tmp_path):
    source = (EXAMPLES.parent / "docs/plugins.md").read_text().split("```python\n")[1].split("```")[0]
    keys = {"congestion_control": plugin(tmp_path, source), "plugin": {"increase": "2Gbps"}, "buffer": "16MiB"}
    assert run(star(3), incast(2, "10MB"), **keys).summary["pauses"] == 0
    assert run(star(3), incast(2, "10MB"), congestion_control="none", buffer="16MiB").summary["pauses"] > 0
