"""Workers: BLAS thread limits, ETA messages and nested loops."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event, get_ident
from types import ModuleType

import pytest
from joblib import parallel_config
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

from skitr import JackknifeValueScorer, QLearner, compare_rules
from skitr.utils import parallel
from skitr.utils.parallel import Workers, limit_blas_threads
from tests.support import make_numeric_trial

RIDGE = QLearner(Ridge())


def get_blas_thread_counts(_=None):
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {pool["num_threads"] for pool in pools}


def test_worker_threads_limit_blas_after_the_main_thread_has_set_a_limit():
    with threadpool_limits(2, "blas"), parallel_config("threading"):
        counts = Workers(2).map(get_blas_thread_counts, range(4), "Test")
        assert counts == [{1}] * 4
        assert get_blas_thread_counts() == {2}


def test_blas_limit_is_restored_by_a_thread_that_did_not_set_it():
    entered, released = Event(), Event()

    def hold_limit():
        with limit_blas_threads():
            entered.set()
            released.wait(timeout=60)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as executor:
        with limit_blas_threads():
            future = executor.submit(hold_limit)
            entered.wait(timeout=60)
        counts_while_held = get_blas_thread_counts()
        released.set()
        future.result()
        assert (counts_while_held, get_blas_thread_counts()) == ({1}, {2})


def mock_task_duration(monkeypatch, seconds):
    monkeypatch.setattr(parallel, "perf_counter", count(0, seconds).__next__)


@pytest.mark.parametrize(
    ("seconds", "verbose", "n_messages"),
    [(40, None, 1), (40, False, 0), (1, None, 0)],
)
def test_jackknife_prints_eta_when_slow(
    monkeypatch, capsys, seconds, verbose, n_messages
):
    mock_task_duration(monkeypatch, seconds)
    scorer = JackknifeValueScorer(RIDGE, shortcuts=False, n_repeats=0, verbose=verbose)
    scorer.fit(*make_numeric_trial(31))
    out, err = capsys.readouterr()
    expected = "Jackknife: 31 steps of about 40 s each will take about 20 minutes more"
    assert (err.count(expected), err.count("will take"), out) == (
        n_messages,
        n_messages,
        "",
    )


def test_compare_rules_prints_eta_when_slow(monkeypatch, capsys):
    mock_task_duration(monkeypatch, 3_600)
    compare_rules(*make_numeric_trial(), {"a": RIDGE}, n_repeats=2, outcome_model=RIDGE)
    assert "10 steps of about 60 minutes each will take about 9 hours" in (
        capsys.readouterr().err
    )


@pytest.mark.parametrize(("has_import", "expected_index"), [(False, 1), (True, 2)])
def test_map_prints_eta_after_first_task_without_imports(
    monkeypatch, capsys, has_import, expected_index
):
    mock_task_duration(monkeypatch, 10)

    def is_eta_printed(item):
        if has_import:
            monkeypatch.setitem(sys.modules, "new_module", ModuleType("new_module"))
        return "will take" in capsys.readouterr().err

    assert Workers().map(is_eta_printed, range(20), "").index(True) == expected_index


def test_propagate_config_sets_n_jobs_of_nested_loops_without_n_jobs():
    def get_thread_ids(workers):
        return set(workers.map(lambda _: get_ident(), range(4), ""))

    main_thread = {get_ident()}
    with parallel_config("threading"):
        with Workers(2).propagate_config():
            assert not get_thread_ids(Workers()) & main_thread
            assert get_thread_ids(Workers(1)) == main_thread
            assert Workers(1).map(get_thread_ids, [Workers()], "") == [main_thread]
        assert get_thread_ids(Workers()) == main_thread


def test_workers_map_runs_closures_in_processes_under_multiprocessing_backend():
    offset = 10
    with parallel_config("multiprocessing"):
        results = Workers(2).map(lambda k: (k + offset, os.getpid()), range(3), "Test")
    assert [value for value, _ in results] == [10, 11, 12]
    assert os.getpid() not in {pid for _, pid in results}


def test_blas_limit_is_restored_after_concurrent_fits():
    X, y = make_numeric_trial()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: QLearner("linear").fit(X, y), range(12)))
        assert get_blas_thread_counts() == {2}
