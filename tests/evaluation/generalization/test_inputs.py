"""Input validation of the generalization intervals and the learning curve."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from skitr import (
    adaptive_interval,
    estimate_learning_curve,
    fixed_interval,
    projection_interval,
)
from tests.evaluation.generalization.support import (
    LinearClassifier,
)
from tests.support import (
    make_numeric_trial,
    replace_target_outcome,
)

X_NUMERIC, THREE_ARM_TARGET = make_numeric_trial()
TWO_ARM_TARGET, LABELS = make_numeric_trial(n_arms=2)[1], np.arange(60) % 2
SITES = list("abcde") * 12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: adaptive_interval(X_NUMERIC, THREE_ARM_TARGET),
            "two arms.*estimate_learning_curve",
        ),
        (
            lambda: projection_interval(X_NUMERIC, np.arange(60) % 3),
            "two classes.*merge",
        ),
        (
            lambda: adaptive_interval(X_NUMERIC, X_NUMERIC["v0"] / 2),
            "class labels.*make_target",
        ),
        (lambda: adaptive_interval(X_NUMERIC, [1] * 60), "two classes"),
        (lambda: adaptive_interval(X_NUMERIC, [None, *LABELS[1:]]), "missing in 1 row"),
        (lambda: adaptive_interval(X_NUMERIC, LABELS[1:]), "59 rows but X has 60"),
        (lambda: adaptive_interval(X_NUMERIC, pd.Series(LABELS)[::-1]), "index"),
        (
            lambda: adaptive_interval(X_NUMERIC.assign(y=LABELS), LABELS),
            "is the outcome",
        ),
        (
            lambda: estimate_learning_curve(
                LinearClassifier(), X_NUMERIC.assign(y=SITES), SITES
            ),
            "'y' of X is the outcome",
        ),
        (
            lambda: estimate_learning_curve(
                LinearClassifier(), X_NUMERIC, LABELS, n_repeats=10**8
            ),
            "Lower n_repeats",
        ),
        (lambda: adaptive_interval(X_NUMERIC[:4], LABELS[:4]), "3 columns for 4 rows"),
        (lambda: adaptive_interval(X_NUMERIC, LABELS, n_resamples=50), "200 or more"),
        (lambda: adaptive_interval(X_NUMERIC, LABELS, groups=[1] * 60), "one group"),
        (
            lambda: adaptive_interval(
                X_NUMERIC.assign(site=SITES), LABELS, groups=SITES
            ),
            "identify all 5 groups",
        ),
        (
            lambda: adaptive_interval(X_NUMERIC, TWO_ARM_TARGET, groups=LABELS),
            "to make_target",
        ),
        (lambda: projection_interval(X_NUMERIC, LABELS, level=95), "level"),
        (
            lambda: projection_interval(
                X_NUMERIC, replace_target_outcome(TWO_ARM_TARGET, 1)
            ),
            "is 1 in every row",
        ),
        (
            lambda: fixed_interval(lambda X: ["0"] * 60, X_NUMERIC, LABELS),
            "coded as in y",
        ),
        (
            lambda: fixed_interval(lambda X: np.arange(60) / 60, X_NUMERIC, LABELS),
            "labels",
        ),
        (
            lambda: fixed_interval(lambda X: list("aB"), X_NUMERIC[:2], list("ab")),
            "'B'",
        ),
        (
            lambda: fixed_interval(lambda X: ["a", None], X_NUMERIC[:2], list("ab")),
            "None",
        ),
        (
            lambda: estimate_learning_curve(
                LinearClassifier(), X_NUMERIC, LABELS, train_sizes=[1.0]
            ),
            "4 to 48",
        ),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (Ridge(), LABELS, "a classifier"),
        (LogisticRegression(), TWO_ARM_TARGET, "QLearner"),
    ],
)
def test_learning_curve_raises_type_error_for_mismatched_estimator(
    estimator, y, message
):
    with pytest.raises(TypeError, match=message):
        estimate_learning_curve(estimator, X_NUMERIC, y)
