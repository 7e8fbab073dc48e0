import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from skitr import (
    QLearner,
    cross_validate_gain,
    evaluate_gain,
)
from tests.evaluation.gain.support import (
    COST,
    ZERO_MODEL,
    compute_ipw_scores,
    compute_true_effects,
    make_cost_trial,
)


def test_compare_inflates_standard_error_for_unstable_ranking():
    X, y = make_cost_trial(300)
    interpolator = QLearner(DecisionTreeRegressor())
    curve = cross_validate_gain(interpolator, X[["v2"]], y, outcome_model=ZERO_MODEL)
    zero_curve = evaluate_gain(
        lambda X: dict.fromkeys(COST, 0), X, y, outcome_model=ZERO_MODEL
    )
    test = curve.compare(zero_curve)
    assert test.difference == pytest.approx(curve.area)
    assert test.std_error > 1.1 * curve.area_std_error


def test_compare_uses_paired_differences():
    X, y = make_cost_trial()

    def predict_drug_effects(X):
        return compute_true_effects(X) | {"surgery": -1}

    first, second = (
        evaluate_gain(rule, X, y, outcome_model=ZERO_MODEL)
        for rule in (compute_true_effects, predict_drug_effects)
    )
    rewards, rows = compute_ipw_scores(y), np.arange(len(y))
    a, b = (
        pd.DataFrame(rule(X)).to_numpy().argmax(axis=1)
        for rule in (compute_true_effects, predict_drug_effects)
    )
    differences = pd.Series(rewards[rows, a] - rewards[rows, b])
    test = first.compare(second, budget=3)
    assert test.difference == pytest.approx(differences.mean())
    assert test.std_error == pytest.approx(differences.sem())
    assert first.compare(second).difference == pytest.approx(first.area - second.area)

    with pytest.raises(ValueError, match="different targets"):
        first.compare(
            evaluate_gain(
                compute_true_effects, *make_cost_trial(cost=COST | {"drug": 2})
            )
        )
    with pytest.raises(ValueError, match="end at different budgets"):
        first.compare(evaluate_gain(compute_true_effects, X, y, max_budget=1))
