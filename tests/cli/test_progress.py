from falconsim.api import Status
from falconsim.cli.progress import Meter


def lines(capsys, *moments):
    """Each moment is the seconds since the start, and a status."""
    now_s = [0.0]
    meter = Meter("Simulating", "Take more ranks.", lambda: now_s[0])
    for now_s[0], status in [(0.0, Status(0, 1, 0)), *moments]:
        meter.update(status)
    return capsys.readouterr().err.splitlines()


def test_building_between_reports_is_not_timed(capsys):
    assert lines(capsys, (30, Status(0, 0, 0)), (34, Status(1, 100, 10**6, 10**7, 0.01))) == []


def test_a_short_run_says_nothing(capsys):
    assert lines(capsys, (4, Status(1, 1, 10**6, 10**7, 0.9))) == []


def test_a_line_has_the_rate_and_the_time_left(capsys):
    (line,) = lines(capsys, (8, Status(1, 1, 10**9, 4 * 10**7, 0.25)))
    assert line == "Simulating: 25%, 1 ms simulated, 5.0M packet-hops/s, 8 s so far, about 24 s left"


def test_a_long_run_says_once_why_and_what_would_shorten_it(capsys):
    why, first, _ = lines(capsys, *((s, Status(1, 1, s, 10**6 * s, s / 1260, congested=True)) for s in (70, 200)))
    assert "collides" in why and why.endswith("Take more ranks.")
    assert first.endswith("about 20 min left")


def test_no_time_left_is_shown_unless_the_pace_has_been_steady(capsys):
    *_, last = lines(capsys, *((s, Status(1, 1, s, s, 0.5 + s / 2000)) for s in range(1, 401)))
    assert last.endswith("6 min so far")


def test_nor_at_the_very_beginning_or_if_the_rest_may_be_reused(capsys):
    (early,) = lines(capsys, (8, Status(1, 1, 1, 1, 0.0005)))
    (untypical,) = lines(capsys, (8, Status(1, 1, 1, 1, 0.25, is_typical=False)))
    assert early.endswith("8 s so far") and untypical.endswith("8 s so far")
