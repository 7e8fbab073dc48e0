"""The nested cross-validated R²."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor

from skitr import (
    CompositeOutcome,
    cross_validate_composite,
    variable_importance,
)
from skitr.datasets import make_six_outcomes
from tests.composite.cohort_support import (
    FOLD,
    OLS,
    STACK,
    X,
    Y,
    compute_reference_nested_error,
)


def test_cross_validate_composite_recovers_population_r2():
    cohort = make_six_outcomes(60_000)
    result = cross_validate_composite(OLS, cohort.X, cohort.Y, cv=4)
    expected = [0, 0, 0, 4 / 7, 4 / 7, 4 / 7, 0.517, 268 / 343]
    assert_allclose(result.table["r2"], expected, atol=0.007)
    weights = clone(OLS).fit(cohort.X, cohort.Y).weights_
    assert_allclose(weights, [0, 0, 0, 1 / 3, 1 / 3, 1 / 3], atol=0.012)


@pytest.mark.parametrize("estimator", [Ridge(), STACK], ids=["ridge", "stack"])
def test_nested_r2_and_importance_match_reference_implementation(estimator):
    composite, cv = CompositeOutcome(estimator), PredefinedSplit(FOLD)
    ratio, influence = compute_reference_nested_error(estimator, X)
    error, z = np.sqrt(np.sum(influence**2)) / 120, stats.norm.ppf(0.975)
    result = cross_validate_composite(composite, X, Y, cv=cv)
    assert_allclose(
        [result.r2, result.ci_low, result.ci_high, result.p_value],
        [
            *(1 - ratio * np.exp([0, z * error, -z * error])),
            stats.norm.cdf(np.log(ratio) / error),
        ],
        rtol=1e-7,
    )
    assert result.table.index.tolist() == ["y3", "y4", "y5", "standardized", "optimal"]

    reduced, reduced_influence = compute_reference_nested_error(
        estimator, X.drop(columns=["x2", "x5"])
    )
    change = reduced - ratio
    error = (
        np.sqrt(np.sum((reduced * reduced_influence - ratio * influence) ** 2)) / 120
    )
    table = variable_importance(composite, X, Y, features={"pair": ["x2", "x5"]}, cv=cv)
    expected = [
        change,
        error,
        change - z * error,
        change + z * error,
        stats.norm.sf(change / error),
        1 - reduced,
    ]
    assert_allclose(table.loc["pair"], expected, rtol=1e-7)


def test_super_learner_uses_internal_cv_below_min_fold_count():
    composite = CompositeOutcome(clone(STACK).set_params(cv=3), cv=2)
    assert composite.fit(X, Y).weights_[0] < 0.2
    assert cross_validate_composite(composite, X, Y, cv=3).r2 > 0.5
    with pytest.raises(ValueError, match="3 folds or more"):
        cross_validate_composite(composite, X, Y, cv=2)


def test_cross_validate_composite_is_not_significant_on_noise_outcomes():
    cohort = make_six_outcomes(500)
    noise = cohort.Y[["y1", "y2", "y3"]] / 5 + [0, 10, 20]
    result = cross_validate_composite(OLS, cohort.X, noise)
    assert result.r2 < 0.01
    assert result.ci_low < 0 <= result.ci_high
    assert result.p_value > 0.1


def test_cross_validate_composite_is_invariant_to_duplicates_within_groups():
    rows, neighbors = (
        np.repeat(np.arange(120), 3),
        CompositeOutcome(KNeighborsRegressor(3)),
    )
    copies = X.iloc[rows], Y.iloc[rows]
    grouped = cross_validate_composite(neighbors, *copies, groups=rows, cv=3)
    original = cross_validate_composite(
        CompositeOutcome(KNeighborsRegressor(1)), X, Y, cv=3
    )
    assert grouped.r2 == pytest.approx(original.r2)
    assert grouped.ci_low == pytest.approx(original.ci_low, abs=0.01)
