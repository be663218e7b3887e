"""Which GPUs jobs take."""

import pytest
from inputs import jobs_of
from serving import DENSE
from training import TINY_MOE, groups, rail, training

import falconsim
from falconsim.errors import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("error:.*straddles", "ignore:.*Megatron")

RACK = {"kind": "rail", "gpu": "gb200", "servers": 1, "gpus_per_server": 72, "spines": 0}
EXCHANGE = {"kind": "collective", "size": 1000}


def gpus_of(job):
    return sorted({gpu for program in job.programs for gpu in program.gpus.tolist()})


def computing_on(gpu):
    traffic = falconsim.Traffic()
    traffic.send(0, 3, 1000, after=traffic.compute(gpu, "1us"))
    return {"kind": "custom", "traffic": traffic, "placement": [0]}


def test_expert_groups_stay_within_racks_where_gpus_are_spare():
    (job,) = jobs_of(rail(2, 72), training(model=TINY_MOE | {"experts": 64}, pp=2, dp=64, ep=64))
    assert groups(job, "ep") == [list(range(64)), list(range(72, 136))]


@pytest.mark.parametrize("degree", ["tp", "cp"])
def test_other_groups_do_too(degree):
    (job,) = jobs_of(rail(2, 6), training(dp=2, **{degree: 4}))
    assert groups(job, degree) == [[0, 1, 2, 3], [6, 7, 8, 9]]


def test_without_spare_gpus_a_split_group_draws_a_warning():
    with pytest.warns(InputWarning, match="`tp` straddles two NVLink domains"):
        (job,) = jobs_of(rail(2, 6), training(tp=4))
    assert gpus_of(job) == list(range(12))


def test_a_group_larger_than_a_domain_takes_gpus_in_a_row():
    (job,) = jobs_of(rail(3, 6), training(tp=8, dp=1))
    assert gpus_of(job) == list(range(8))


def test_serving_replicas_stay_within_domains():
    serving = {"kind": "serving", "model": DENSE, "prefill": {"tp": 4}, "decode": {"tp": 4}}
    serving |= {"count": 1, "prompt_tokens": 64, "output_tokens": 4}
    assert gpus_of(jobs_of(rail(2, 6), serving, EXCHANGE)[1]) == [4, 5, 10, 11]


@pytest.mark.parametrize("placement", ["packed", "scattered", [0]])
def test_a_second_job_takes_the_free_gpus_of_a_rack(placement):
    job = training(dp=4, placement=placement)
    assert [gpus_of(each) for each in jobs_of(RACK, job, job)] == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_an_unused_server_comes_before_the_rest_of_a_used_one():
    assert gpus_of(jobs_of(rail(2), training(dp=4), training(dp=4))[1]) == [8, 9, 10, 11]


def test_two_jobs_cannot_compute_on_one_gpu():
    job = training(dp=4, placement=[0])
    with pytest.raises(InputError, match=r"jobs.1: would compute on GPU 0 at the same time as job `training0`"):
        jobs_of(rail(2, 6), job, job)


def test_only_the_ranks_that_compute_count():
    jobs_of(rail(1, 4), computing_on(0), computing_on(1))
    with pytest.raises(InputError, match="would compute on GPU 1"):
        jobs_of(rail(1, 4), computing_on(1), computing_on(1))


@pytest.mark.parametrize(
    "other", [EXCHANGE | {"placement": [0]}, EXCHANGE | {"group": [0, 1, 2, 3]}, training(after=["train"])]
)
def test_jobs_share_gpus_if_one_only_communicates_or_waits(other):
    job = training(name="train", placement=[0])
    for jobs in ([job, other], [other, job]):
        assert [gpus_of(each) for each in jobs_of(rail(1, 4), *jobs)] == [[0, 1, 2, 3]] * 2
