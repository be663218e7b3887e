"""How long congestion state lives, and what the summary says of it."""

from fabrics import clos, flows, incast, run, star

REPEATED = {"kind": "collective", "op": "all-to-all", "size": "4MB", "iterations": 4}


def durations_ps(**keys):
    operations = run(clos(2, 4, 1), REPEATED, ecn=[{"kmin": "40kB", "kmax": "160kB"}], **keys).operations()
    return list(operations["end_ps"] - operations["start_ps"])


def test_state_ends_with_its_operation_unless_it_is_kept():
    fresh, kept = durations_ps(congestion_state="per-operation"), durations_ps()
    assert len(set(fresh[1:])) == 1
    assert kept[0] == fresh[0]
    assert len(set(kept)) == 4
    assert kept == durations_ps(congestion_state="per-connection", monolithic=True)


def test_the_summary_says_when_repeats_shared_their_draws():
    notes = [run(clos(2, 4, 1), REPEATED, randomness=r).summary["notes"] for r in ("per-connection", "per-operation")]
    assert ["shared their random draws" in " ".join(said) for said in notes] == [True, False]


def test_the_summary_says_when_no_control_acted():
    notes = [run(star(5), job).summary["notes"] for job in (flows((0, 1, "2MB")), incast(4, "2MB"))]
    assert ["No congestion control acted" in " ".join(said) for said in notes] == [True, False]
