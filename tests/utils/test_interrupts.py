"""Compiled loops handle signals. Each job takes several seconds in one call."""

import signal
from functools import partial
from time import process_time

import numpy as np
import pytest

from skitr import BARTRegressor, PolicyTree, ReinforcementLearningTrees
from skitr.nuisance.outcome.adaptive.chain import Chain
from skitr.nuisance.outcome.adaptive.responses import LogisticResponse
from skitr.nuisance.outcome.adaptive.terms import N_INDICES
from skitr.regressors.bart.posterior import StepFunctions
from skitr.rules.decision_list.sweeps import COUNT_BITS, sweep_bins
from skitr.rules.residual_weighted import solver


def make_tree_job(rng, is_large):
    shape = (20_000, 50) if is_large else (20, 2)
    return partial(
        PolicyTree().fit_rewards, rng.random((shape[0], 3)), rng.random(shape)
    )


def make_list_job(rng, is_large):
    n_columns, n_rows = (1_000, 20_000) if is_large else (2, 20)
    bins = rng.integers(33, size=(n_columns, n_rows), dtype=np.uint8)
    columns = np.zeros(n_columns, bool), np.zeros(n_columns, np.int64)
    scores, top_k = (rng.integers(-9, 9, n_rows) << COUNT_BITS) - 1, np.full((3, 5), 0)
    return partial(sweep_bins, bins, 33, *columns, scores, 0, 1, n_rows, top_k, True)


def make_forest_job(rng, is_large):
    X = rng.random((20_000, 100) if is_large else (20, 2))
    forest = ReinforcementLearningTrees(1, muting=0.0)
    return partial(forest.fit, X, rng.random(len(X)))


def make_bart_job(rng, is_large):
    X = rng.random((2_048, 2))
    draws = BARTRegressor(5, n_draws=1, n_burn_in=9).fit(X, X[:, 0])._draws
    n_steps = 30_000_000 if is_large else 1
    steps = np.zeros(n_steps, np.int32), np.zeros(n_steps, np.float32)
    offsets = np.array([0, n_steps])
    function = StepFunctions(draws.grid, draws.splits, *steps, offsets, np.zeros(1), 1)
    return partial(function.evaluate_rows, X)


def make_solver_job(rng, is_large):
    n_features, n_rows = (500, 30_000) if is_large else (2, 20)
    design = rng.random((n_features, n_rows)) - 0.5
    design *= np.geomspace(1, 1e-4, n_features)[:, None]
    zeros, weight = np.zeros(n_features), np.full(n_rows, 1 / n_rows)
    problem = solver.RampLossProblem(design, weight, zeros, zeros, zeros + 1)
    memory = solver.make_lbfgs_memory(n_features)
    return partial(solver.minimize_ramp_loss, problem, zeros.copy(), memory, 1e-30)


def make_adaptive_job(rng, is_large):
    features = np.vstack([np.ones(50_000), rng.normal(size=(5, 50_000))])
    offsets, outcome = np.array([0, 25_000, 50_000]), rng.normal(size=50_000)
    response = LogisticResponse(outcome > 0, np.ones(50_000), None)
    Zt = np.vstack([features[1:], np.zeros((N_INDICES, 50_000))])
    chain = Chain(Zt, features, offsets, response, rng)
    chain.update_relevance()
    return partial(chain.run_sweep, 2_000 if is_large else 1)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="requires POSIX timers")
@pytest.mark.filterwarnings("ignore:A policy tree")
@pytest.mark.parametrize(
    "make_job",
    [
        make_tree_job,
        make_list_job,
        make_forest_job,
        make_bart_job,
        make_solver_job,
        make_adaptive_job,
    ],
)
def test_compiled_loop_raises_keyboard_interrupt_within_one_second(make_job):
    rng = np.random.default_rng(0)
    make_job(rng, is_large=False)()
    job, delay = make_job(rng, is_large=True), 0.5
    # A CPU timer is independent of the machine's load.
    previous, start = (
        signal.signal(signal.SIGPROF, signal.default_int_handler),
        process_time(),
    )
    try:
        signal.setitimer(signal.ITIMER_PROF, delay)
        with pytest.raises(KeyboardInterrupt):
            job()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
    assert process_time() - start < delay + 1
