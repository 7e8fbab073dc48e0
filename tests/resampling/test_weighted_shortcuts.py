import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    DecisionList,
    FixedRule,
    JackknifeValueScorer,
    PolicyTree,
    QLearner,
    ResidualWeightedLearner,
)
from skitr.data.treatment_data import TreatmentData
from skitr.nuisance.outcome.gaussian_process import GaussianProcessModel
from skitr.nuisance.outcome.linear import LinearModel
from skitr.resampling.fit_cache import FitCache
from skitr.resampling.leave_one_out import try_shortcut
from skitr.resampling.shortcuts import N_BLOCKS, JackknifeJob
from skitr.utils.parallel import Workers
from tests.support import make_numeric_trial, predict_by_leave_one_out_refits

ROW_COUNT = 30
WEIGHTS = np.random.default_rng(0).lognormal(size=ROW_COUNT)


def make_job(rows=None, **options):
    X, y = make_numeric_trial(ROW_COUNT, 2, 2, sample_weight=WEIGHTS, **options)
    rows = np.arange(ROW_COUNT) if rows is None else rows
    data = TreatmentData.from_target(y)
    return JackknifeJob(FitCache(X.to_numpy(), y), data, rows, 0, Workers())


@pytest.mark.parametrize("groups", [None, np.arange(ROW_COUNT) // 2])
@pytest.mark.parametrize(
    "rule",
    [
        QLearner(LinearRegression(), "interactions"),
        QLearner(Ridge(3.0)),
        QLearner(Ridge(fit_intercept=False), "joint"),
        QLearner(KernelRidge(kernel="rbf")),
    ],
)
def test_weighted_closed_form_equals_refits(rule, groups):
    job = make_job(np.array([0, 7, 12]), groups=groups)
    result = try_shortcut(rule, job)
    assert result.methods == ("closed form",)
    units = np.arange(ROW_COUNT) if groups is None else groups
    for row, scores in zip(job.rows, result.scores, strict=True):
        train = units != units[row]
        refit = clone(rule).fit(job.X[train], job.y[train])
        assert_allclose(scores, refit.decision_function(job.X[[row]])[0])


@pytest.mark.parametrize(
    ("rule", "method"),
    [
        (FixedRule(), "closed form"),
        (QLearner(DecisionTreeRegressor(max_depth=1)), "refit one arm"),
        (
            DecisionList(QLearner(Ridge()), 2, width_reward=0.3, condition_cost=0.01),
            "closed form",
        ),
        (ResidualWeightedLearner(alpha=0.1), "tune per fold"),
    ],
)
def test_weighted_jackknife_equals_refits(rule, method):
    job = make_job()
    scorer = JackknifeValueScorer(rule, n_repeats=0).fit(job.X, job.y)
    assert scorer.method_ == method
    expected = predict_by_leave_one_out_refits(rule, job.X, job.y)
    assert_array_equal(scorer.recommendations_, expected)


@pytest.mark.parametrize(
    "rule", [QLearner(Lasso(0.1)), QLearner("forest"), PolicyTree(QLearner(Ridge()), 1)]
)
def test_weighted_blocks_equal_refits_without_each_block(rule):
    job = make_job(np.array([3, 11]))
    result, cv = try_shortcut(rule, job), job.make_folds(N_BLOCKS)
    assert result.methods == ("blocks",)
    for index in range(len(cv.held_out)):
        train, test = cv.get_split(index)
        refit = clone(rule).fit(job.X[train], job.y[train])
        expected = refit.decision_function(job.X[test])
        assert_allclose(result.scores[cv.get_test_mask(index)], expected)


@pytest.mark.parametrize("model", [LinearModel(0), GaussianProcessModel(0)])
def test_weighted_gaussian_downdate_equals_dense_posterior(model):
    job = make_job()
    Z, data, row = job.X, job.data, 4
    model.fit_encoded(Z, data)
    if isinstance(model, LinearModel):
        design = np.column_stack([np.ones(ROW_COUNT), Z / np.sqrt(2)])
        variances = model._shared, model._specific
        shared, specific = ((design * each) @ design.T for each in variances)
    else:
        kernels = model.shared, model.specific
        shared, specific = (kernel.compute_kernel(Z, Z) for kernel in kernels)
    noise = model._noise / (WEIGHTS * WEIGHTS.sum() / np.square(WEIGHTS).sum())
    covariance = shared + specific * (data.arm[:, None] == data.arm) + np.diag(noise)

    def predict_posterior(train):
        dual = np.linalg.solve(covariance[np.ix_(train, train)], data.outcome[train])
        by_arm = [(shared + specific * (data.arm == k))[:, train] for k in (0, 1)]
        return np.array(by_arm) @ dual

    expected = predict_posterior(np.arange(ROW_COUNT))
    assert_allclose(model.predict_encoded(Z).T, expected, atol=1e-5)
    expected = predict_posterior(np.arange(ROW_COUNT) != row)
    for paired, points in [(True, [row]), (False, slice(None))]:
        actual = model.predict_leave_one_out(Z, data, np.array([row]), paired)
        assert_allclose(np.vstack(actual), expected[:, points], atol=1e-5)
