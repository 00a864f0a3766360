"""The fault suite's checker, on a sound history and on each way of spoiling it."""

import itertools

import pytest

from tests.chaos.checker import violations
from tests.chaos.history import Attempt, Call, History, Run, Served, Work
from tests.chaos.nemesis import FAULTS, schedule

LOG = "j 1\nj 2\nj 3\n"


def sound():
    job = Work("j", 3, is_managed=True, was_accepted=True, status="SUCCEEDED")
    job.attempts = [Attempt("lost", "c1"), Attempt("succeeded", "c2")]
    job.runs, job.stored_logs, job.followed_logs = (
        [Run(0, 1, False), Run(2, 3, True)],
        [["j 1\n"], [LOG]],
        [LOG],
    )
    return History(
        2, calls=[Call("down", "c", "id", "SUCCEEDED")], work=[job], struck=["c1"], most_nodes=["a", "b"]
    )


def test_a_recovery_from_a_real_loss_breaks_nothing():
    assert violations(sound()) == {}


@pytest.mark.parametrize(
    ("part", "change", "promise"),
    [
        ("call", {"status": "RUNNING"}, "requests_end"),
        ("call", {"status": None}, "requests_end"),
        ("call", {"status": "FAILED", "error": "Internal error.", "cluster": "c1"}, "requests_end"),
        ("call", {"status": "FAILED", "error": "No.", "cluster": "c2"}, "requests_end"),
        ("job", {"followed_logs": []}, "logs_are_whole"),
        ("history", {"unfinished_requests": ["down 1"]}, "requests_end"),
        ("job", {"status": None}, "no_job_is_lost"),
        ("job", {"status": "FAILED_CONTROLLER"}, "no_job_is_lost"),
        ("job", {"runs": [Run(0, 1, False)]}, "no_job_is_lost"),
        ("job", {"attempts": [Attempt("succeeded", "c2")]}, "no_job_runs_twice"),
        ("job", {"runs": [Run(0, 2.5, False), Run(2, 3, True)]}, "no_job_runs_twice"),
        ("history", {"struck": []}, "no_job_runs_twice"),
        ("history", {"machines_left": ["a"]}, "no_machine_leaks"),
        ("history", {"served": [Served(["a1", "a2"], ["b1"], ["a2"])]}, "services_arrive"),
        ("history", {"served": [Served(["a1", "a2"], ["a1"], ["a2", "a1"])]}, "services_arrive"),
        ("history", {"node_quota": 1}, "quota_holds"),
        ("job", {"followed_logs": ["j 1\nj 3\n"]}, "logs_are_whole"),
        ("job", {"stored_logs": [["j 1\nj 1\n"], [LOG]]}, "logs_are_whole"),
        ("job", {"stored_logs": [["j 1\nj 2\n"]]}, "logs_are_whole"),
    ],
)
def test_each_broken_promise_is_named(part, change, promise):
    history = sound()
    vars({"history": history, "call": history.calls[0], "job": history.work[0]}[part]).update(change)
    assert list(violations(history)) == [promise]


def test_a_seed_gives_one_schedule_and_it_has_every_fault():
    first, again, other = (list(itertools.islice(schedule(seed), 300)) for seed in (1, 1, 2))
    assert first == again != other
    assert {name for _, name, _, _ in first} == FAULTS.keys()
