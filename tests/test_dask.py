"""Every n_jobs loop on a Dask cluster of two processes, which listens on loopback."""

import os
from functools import partial

import numpy as np
import pytest
from joblib import effective_n_jobs, parallel_config
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import skitr
from skitr import QLearner
from skitr.utils.parallel import Workers
from tests.budget_support import add_costs
from tests.support import make_numeric_trial

distributed = pytest.importorskip("distributed")

X, y = make_numeric_trial(48)
OUTCOME = y["outcome"]
OUTCOMES = X[["v0", "v1"]].add(OUTCOME, axis=0).set_axis(["a", "b"], axis=1)
MULTI_OUTCOME_TARGET = skitr.make_target(
    OUTCOMES, y["treatment"], propensity="randomized"
)
RIDGE = QLearner(Ridge())
TREE = DecisionTreeRegressor(max_depth=2, random_state=0)
FOREST = RandomForestRegressor(8)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path_factory.mktemp("dask")),
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


def count_executed_tasks(client):
    counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    return sum(counts.values())


def run_cross_fit_comparison(n_jobs):
    rules = {"ridge": RIDGE, "RWL": skitr.ResidualWeightedLearner(alpha=1.0)}
    options = {"n_repeats": 2, "outcome_model": RIDGE, "n_jobs": n_jobs}
    return skitr.compare_rules(X, y, rules, **options).table.to_numpy(float)


def run_jackknife_comparison(n_jobs):
    rules = {
        "forest": QLearner(FOREST, "joint"),
        "elastic net": QLearner(skitr.TunedElasticNet(cv=2), "interactions"),
        "list of 2": skitr.DecisionList(RIDGE, 2),
        "list of 3": skitr.DecisionList(RIDGE, 3),
    }
    options = {"method": "jackknife", "n_repeats": 0, "n_jobs": n_jobs}
    return skitr.compare_rules(X, y, rules, **options).recommendations


def run_jackknife(rule, shortcuts, n_jobs):
    options = {"shortcuts": shortcuts, "n_repeats": 0, "n_jobs": n_jobs}
    return skitr.JackknifeValueScorer(rule, **options).fit(X, y).influence_


def run_value_search(n_jobs):
    grid = {"estimator__alpha": [0.1, 30]}
    options = {"n_repeats": 2, "outcome_model": RIDGE, "n_jobs": n_jobs}
    return skitr.ValueSearchCV(RIDGE, grid, **options).fit(X, y).best_score_


def make_super_learner(n_jobs):
    return skitr.SuperLearner([("tree", TREE), ("ridge", Ridge())], cv=3, n_jobs=n_jobs)


def fit_super_learner_classifier(n_jobs):
    members = [("tree", DecisionTreeClassifier(max_depth=2))]
    model = skitr.SuperLearnerClassifier(members, cv=3, n_jobs=n_jobs)
    return model.fit(X, OUTCOME > 0).cv_predictions_


def fit_reinforcement_trees(n_jobs):
    model = skitr.ReinforcementLearningTrees(4, n_jobs=n_jobs)
    return model.fit(X, OUTCOME).predict(X)


def make_composite(n_jobs):
    return skitr.CompositeOutcome(TREE, cv=3, n_jobs=n_jobs)


def fit_minimax_weights(n_jobs):
    model = skitr.CompositeOutcome(
        TREE, criterion="minimax", cv=3, q_learner=RIDGE, refit=True, n_jobs=n_jobs
    )
    return model.fit(X, MULTI_OUTCOME_TARGET).weights_


def fit_propensity(n_jobs):
    model = LogisticRegression()
    return skitr.estimate_propensity(X, y["treatment"], estimator=model, n_jobs=n_jobs)


def compute_gain_curve(n_jobs):
    y_with_costs = add_costs(y, {"control": 0, "drug": 1, "surgery": 3})
    options = {"n_repeats": 2, "outcome_model": RIDGE, "n_jobs": n_jobs}
    return skitr.cross_validate_gain(RIDGE, X, y_with_costs, **options).table


LOOPS = {
    "compare_rules": run_cross_fit_comparison,
    "compare_rules by jackknife": run_jackknife_comparison,
    "jackknife by refits": partial(run_jackknife, RIDGE, False),
    "jackknife by arm": partial(run_jackknife, QLearner(TREE), True),
    "ValueSearchCV": run_value_search,
    "SuperLearner": lambda n: make_super_learner(n).fit(X, OUTCOME).predict(X),
    "SuperLearnerClassifier": fit_super_learner_classifier,
    "cross_validate_super_learner": lambda n: (
        skitr.cross_validate_super_learner(make_super_learner(n), X, OUTCOME, cv=3)
        .select_dtypes("number")
        .to_numpy()
    ),
    "ReinforcementLearningTrees": fit_reinforcement_trees,
    "CompositeOutcome": lambda n: make_composite(n).fit(X, OUTCOMES).weights_,
    "minimax": fit_minimax_weights,
    "cross_validate_composite": lambda n: (
        skitr.cross_validate_composite(make_composite(n), X, OUTCOMES, cv=4).r2
    ),
    "variable_importance": lambda n: skitr.variable_importance(
        make_composite(n), X, OUTCOMES, cv=4
    ).to_numpy(float),
    "estimate_propensity": fit_propensity,
    "cross_validate_gain": compute_gain_curve,
}


@pytest.mark.parametrize("name", LOOPS)
def test_dask_backend_runs_tasks_and_matches_serial_result(client, name):
    expected, initial_count = LOOPS[name](1), count_executed_tasks(client)
    with parallel_config("dask"):
        actual = LOOPS[name](-1)
    assert count_executed_tasks(client) > initial_count
    assert_array_equal(actual, expected)


class PickleCounter:
    n_pickled = 0

    def __reduce__(self):
        PickleCounter.n_pickled += 1
        return PickleCounter, ()


def get_process_id(data, item):
    return os.getpid()


def test_map_serializes_shared_data_once(client):
    task = partial(get_process_id, (np.zeros((20_000, 20)), PickleCounter()))
    with parallel_config("dask"):
        process_ids = Workers(-1).map(task, range(60), "")
    assert set(process_ids) <= set(client.run(os.getpid).values())
    # Dask may serialize a payload twice, with different picklers, but sends it once.
    assert 1 <= PickleCounter.n_pickled <= 2


def test_map_with_one_job_runs_in_client_process(client):
    with parallel_config("dask"):
        process_ids = Workers(1).map(partial(get_process_id, None), range(3), "")
    assert set(process_ids) == {os.getpid()}


def test_map_runs_nested_loops_sequentially_on_worker(client):
    with parallel_config("dask"):
        assert Workers().map(effective_n_jobs, [None, -1], "") == [1, 1]
